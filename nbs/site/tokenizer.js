// The package's Tokenizer, for a browser: byte-pair encoding with SentencePiece's rules.
import { normalize } from "./running_text.js";

const FIRST_BYTE = 5; // after the five controls
const FIRST_SUBWORD = FIRST_BYTE + 256;
const SPACE = "\u2581";

const inBytes = (text) => [...new TextEncoder().encode(text)].map((byte) => FIRST_BYTE + byte);

export class Tokenizer {
  constructor({ pieces, scores, repeatable, placeholders }) {
    this.pieces = pieces;
    this.scores = scores;
    this.repeatable = new Set(repeatable);
    this.placeholders = new Map(Object.entries(placeholders)); // each character's id
    this.placeholderOf = new Map([...this.placeholders].map(([character, id]) => [id, character]));
    this.spelt = new Map([[SPACE, inBytes(SPACE)], ...[...this.placeholders].map(([character, id]) => [character, [id]])]);
    this.atSpelt = new RegExp(`([${[...this.spelt.keys()].join("")}])`, "u");
    this.ids = new Map(pieces.map((piece, id) => [piece, id]).slice(FIRST_SUBWORD));
  }

  /** The ids of a text. A literal ▁ is spelt in bytes, or it would come back as a space. */
  encode(text) {
    const encodeWord = (word) => ` ${word}`.split(this.atSpelt).flatMap((part) => this.spelt.get(part) ?? this.#merge(part));
    return normalize(text).split(" ").filter(Boolean).flatMap(encodeWord);
  }

  /** One line of text, in which a placeholder is the character that `encode` takes for it. */
  decode(ids) {
    return normalize(this.texts(ids).join("").replaceAll("\0", " "));
  }

  isPlaceholder(text) {
    return this.placeholders.has(text);
  }

  /** Start from characters, and keep joining the neighbours that make the subword of the highest score. */
  #merge(word) {
    const symbols = [...word.replace(" ", SPACE)];
    for (;;) {
      let best = -1;
      let bestScore = -Infinity;
      for (let at = 0; at + 1 < symbols.length; at++) {
        const score = this.scores[this.ids.get(symbols[at] + symbols[at + 1])];
        if (score > bestScore) [best, bestScore] = [at, score];
      }
      if (best < 0) return symbols.flatMap((symbol) => this.ids.get(symbol) ?? inBytes(symbol));
      symbols.splice(best, 2, symbols[best] + symbols[best + 1]);
    }
  }

  /** Each id's text. A character that is spelt in bytes stands with the last of them. */
  texts(ids) {
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return ids.map((id, at) => {
      if (id >= FIRST_SUBWORD) return this.pieces[id].replaceAll(SPACE, " ");
      const stream = ids[at + 1] < FIRST_SUBWORD && !this.placeholderOf.has(ids[at + 1]);
      return this.placeholderOf.get(id) ?? decoder.decode(Uint8Array.of(id - FIRST_BYTE), { stream });
    });
  }

  /** For each id, does collapsing drop it? One that the `source` has twice in a row stays. */
  repeats(ids, source) {
    const doubled = source.filter((id, at) => id === source[at - 1]);
    return ids.map((id, at) => id === ids[at - 1] && !this.repeatable.has(id) && !doubled.includes(id));
  }
}
