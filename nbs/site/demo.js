// The first page's translator. What the visitor types only ever reaches the page as text nodes.
import { Model, fetched } from "./model.js";
import { Tokenizer } from "./tokenizer.js";

const TITLES = { cmlm: "CMLM, trained by cross-entropy", mgmo: "The same, fine-tuned with MgMO" };
const [input, status, results] = ["input", "status", "results"].map((part) => document.getElementById(`demo-${part}`));

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function token(text, probability, isRepeat) {
  const shown = element(isRepeat ? "s" : "span", "token", text.trimStart());
  shown.style.setProperty("--confidence", probability);
  shown.title = `${Math.round(100 * probability)} % sure${isRepeat ? "; a repeat" : ""}`;
  return text.startsWith(" ") ? [isRepeat ? element("s", "gap", " ") : " ", shown] : [shown];
}

function card(name, tokenizer, { ids, probabilities, milliseconds }) {
  const repeats = tokenizer.repeats(ids);
  const tokens = tokenizer.texts(ids).flatMap((text, at) => token(text, probabilities[at], repeats[at]));
  const count = repeats.filter(Boolean).length;
  const facts = `${count} repeat${count === 1 ? "" : "s"} · ${milliseconds.toFixed(0)} ms`;
  const parts = [element("b", "", TITLES[name]), element("p", "translation", ...tokens), element("small", "", facts)];
  return element("div", `result ${name}`, ...parts);
}

async function show(tokenizer, models) {
  const source = tokenizer.encode(input.value);
  const { limit } = models.cmlm;
  const fits = source.length > 0 && source.length <= limit;
  const cards = [];
  for (const [name, model] of fits ? Object.entries(models) : []) {
    cards.push(card(name, tokenizer, await model.translate(source)));
  }
  results.replaceChildren(...cards);
  if (fits) status.textContent = "Translated in your browser. Nothing that you type leaves it.";
  else if (source.length) status.textContent = `That is ${source.length} tokens, and the models take ${limit}. Try one sentence.`;
  else status.textContent = "Type a French sentence.";
}

function fail(error) {
  status.textContent = `The models could not run in this browser (${error.message}). The translation below is a stored one.`;
  input.disabled = true;
}

async function start() {
  status.textContent = "Loading the models, about 24 MB. Meanwhile, here is a stored translation.";
  const tokenizer = new Tokenizer(await (await fetched("models/vocabulary.json")).json());
  const models = {};
  for (const name of Object.keys(TITLES)) {
    models[name] = await Model.load(name);
    await models[name].translate(tokenizer.encode("Bonjour.")); // the first run is slow, and would be timed
  }
  let turn = Promise.resolve();
  let timer;
  const update = () => (turn = turn.then(() => show(tokenizer, models)).catch(fail));
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(update, 120);
  });
  update();
}

start().catch(fail);
