// The box that takes typed text. What the visitor types only ever reaches the page as text nodes.
import { Translator, fetched } from "./translator.js";
import { Tokenizer } from "./tokenizer.js";

const TITLES = {
  best: "best: CTC, fine-tuned by expected bigrams",
  cmlm: "cmlm: trained by cross-entropy",
  mgmo: "mgmo: that CMLM, fine-tuned with MgMO",
};
const parts = ["input", "examples", "status", "results"];
const [input, examples, status, results] = parts.map((part) => document.getElementById(`demo-${part}`));
const shows = input.parentElement.dataset.shows.split(" ");

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function token({ text, probability, isRepeat }) {
  const shown = element(isRepeat ? "s" : "span", "token", text.trimStart());
  shown.style.setProperty("--confidence", probability);
  shown.title = `${Math.round(100 * probability)} % sure${isRepeat ? "; a repeat" : ""}`;
  return text.startsWith(" ") ? [" ", shown] : [shown];
}

/** A model's translation. Below a CMLM's stand its tokens, as it wrote them. */
async function translationCard(name, translator, text) {
  const started = performance.now();
  const { line, tokens, lost } = await translator.translate(text);
  const facts = `${translator.about.bleu.toFixed(1)} BLEU on Europarl · ${(performance.now() - started).toFixed(0)} ms`;
  const asWritten = tokens.length ? [element("p", "tokens", ...tokens.flatMap(token))] : [];
  const dropped = lost.length ? [element("p", "dropped", `The model dropped: ${lost.join(", ")}`)] : [];
  const content = [element("b", "", TITLES[name]), element("p", "translation", line), ...dropped, ...asWritten];
  return element("div", `result ${name}`, ...content, element("small", "", facts));
}

function subwordsCard(tokenizer, text) {
  const ids = tokenizer.encode(text);
  const stacks = ids.map((id) => element("span", "subword", tokenizer.pieces[id], element("small", "", String(id))));
  return element("div", "result subwords", element("b", "", `${ids.length} tokens, above their ids`), element("p", "", ...stacks));
}

/** A function from text to a card. */
async function load(name, tokenizer) {
  if (name === "subwords") return (text) => subwordsCard(tokenizer, text);
  const translator = await Translator.load(name, tokenizer);
  await translator.translate("Bonjour à tous."); // the first run is slow, and would be timed
  return (text) => translationCard(name, translator, text);
}

async function show(loaded) {
  const text = input.value;
  const cards = [];
  for (const card of text.trim() ? loaded : []) cards.push(await card(text));
  results.replaceChildren(...cards);
  const more = loaded.length < shows.length ? " The other models are loading." : "";
  status.textContent = cards.length ? `Computed in your browser. Nothing that you type leaves it.${more}` : "Type a French sentence.";
}

function fail(error) {
  const isTooLong = error instanceof RangeError;
  if (isTooLong) results.replaceChildren();
  status.textContent = isTooLong ? error.message : `A model could not run in this browser (${error.message}).`;
}

async function start() {
  status.textContent = "Loading. Meanwhile, here is a stored answer.";
  const tokenizer = new Tokenizer(await (await fetched("models/vocabulary.json")).json());
  const loaded = [];
  let turn = Promise.resolve();
  let timer;
  const update = () => (turn = turn.then(() => loaded.length && show([...loaded])).catch(fail));
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(update, 120);
  });
  for (const example of examples.children) {
    example.addEventListener("click", () => {
      input.value = example.textContent;
      update();
    });
  }
  for (const name of shows) { // one by one, so that the first answer waits for the first model alone
    loaded.push(await load(name, tokenizer));
    examples.hidden = false;
    await update();
  }
}

start().catch(fail);
