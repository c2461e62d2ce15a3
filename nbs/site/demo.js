// The box that takes typed text. What the visitor types only ever reaches the page as text nodes.
import { Translator, fetched } from "./translator.js";
import { Tokenizer } from "./tokenizer.js";

const TITLES = {
  best: "best: CTC, fine-tuned by expected bigrams",
  cmlm: "cmlm: trained by cross-entropy",
  mgmo: "mgmo: that CMLM, fine-tuned with MgMO",
};
const parts = ["input", "examples", "status", "retry", "results"];
const [input, examples, status, retry, results] = parts.map((part) => document.getElementById(`demo-${part}`));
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

const MOST_CHARACTERS = 2000;
const loaded = [];
let tokenizer;
let isLoading = false;
let failure = ""; // why the last download failed
let turn = Promise.resolve();
let timer;

function report(message) {
  const loading = isLoading && (loaded.length ? "The other models are loading." : "The model is loading.");
  status.textContent = [message, loading, failure].filter(Boolean).join(" ");
  retry.hidden = !failure;
}

async function show() {
  const text = input.value;
  if (!loaded.length && text === input.defaultValue && results.children.length) return report("This is a stored answer.");
  try {
    if (text.length > MOST_CHARACTERS) throw new RangeError("This page takes up to 2,000 characters. Shorten the text.");
    const cards = [];
    for (const card of text.trim() ? [...loaded] : []) cards.push(await card(text));
    results.replaceChildren(...cards);
    if (cards.length) report("Computed in your browser. Nothing that you type leaves it.");
    else report(text.trim() ? "" : "Type a French sentence.");
  } catch (error) {
    results.replaceChildren();
    report(error instanceof RangeError ? error.message : `A model could not run in this browser (${error.message}).`);
  }
}

const update = () => (turn = turn.then(show));

/** Load the models one by one, so that the first answer waits for the first model alone. */
async function loadMissing() {
  if (isLoading || loaded.length === shows.length) return;
  [isLoading, failure] = [true, ""];
  try {
    await update();
    tokenizer ??= new Tokenizer(await (await fetched("models/vocabulary.json")).json());
    for (const name of shows.slice(loaded.length)) {
      loaded.push(await load(name, tokenizer));
      examples.hidden = false;
      if (loaded.length < shows.length) await update();
    }
  } catch (error) {
    failure = `A model could not be loaded (${error.message}).`;
  }
  isLoading = false;
  await update();
}

function onNewText() {
  update();
  loadMissing();
}

input.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(onNewText, 120);
});
for (const example of examples.children) {
  example.addEventListener("click", () => {
    input.value = example.textContent;
    onNewText();
  });
}
retry.addEventListener("click", loadMissing);
loadMissing();
