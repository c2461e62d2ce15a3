// The package's Tokenizer, for a browser: byte-pair encoding with SentencePiece's rules.
const FIRST_BYTE = 5; // after the five controls
const FIRST_SUBWORD = FIRST_BYTE + 256;
const SPACE = "\u2581";
const WHITE_SPACE = /[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+/; // Python's

const wordsOf = (text) => text.normalize("NFC").split(WHITE_SPACE).filter(Boolean);
const inBytes = (text) => [...new TextEncoder().encode(text)].map((byte) => FIRST_BYTE + byte);

export class Tokenizer {
  constructor({ pieces, scores, repeatable }) {
    this.pieces = pieces;
    this.scores = scores;
    this.repeatable = new Set(repeatable);
    this.ids = new Map(pieces.map((piece, id) => [piece, id]).slice(FIRST_SUBWORD));
  }

  /** The ids of a text. A literal ▁ is spelt in bytes, or it would come back as a space. */
  encode(text) {
    return wordsOf(text).flatMap((word) => {
      const [first, ...others] = word.split(SPACE);
      return [...this.#merge(SPACE + first), ...others.flatMap((part) => [...inBytes(SPACE), ...this.#merge(part)])];
    });
  }

  /** Start from characters, and keep joining the neighbours that make the subword of the highest score. */
  #merge(word) {
    const symbols = [...word];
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
      return decoder.decode(Uint8Array.of(id - FIRST_BYTE), { stream: ids[at + 1] < FIRST_SUBWORD });
    });
  }

  /** For each id, does collapsing drop it? */
  repeats(ids) {
    return ids.map((id, at) => id === ids[at - 1] && !this.repeatable.has(id));
  }
}
