// Python's string methods, as the text path uses them.
const WHITE_SPACE = /[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+/;

export const wordsOf = (text) => text.split(WHITE_SPACE).filter(Boolean);
export const normalize = (text) => wordsOf(text).join(" ").normalize("NFC");
export const isAlnum = (text) => /^[\p{L}\p{N}]+$/u.test(text);
export const isDigit = (text) => /^\p{Nd}+$/u.test(text);
export const isAscii = (text) => /^[\0-\x7f]*$/.test(text);
export const isLower = (text) => /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text);
export const isUpper = (text) => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text);
export const isTitle = (text) => /\p{Cased}/u.test(text) && !/(?<!\p{Cased})\p{Lowercase}|\p{Cased}\p{Uppercase}/u.test(text);
export const first = (text) => [...text.slice(0, 2)][0] ?? "";
export const last = (text) => [...text.slice(-2)].at(-1) ?? "";
export const title = (word) => first(word).toUpperCase() + word.slice(first(word).length).toLowerCase();
export const spaces = (text) => text.split(" ").length - 1;

export function rstrip(text, characters = " ") {
  let end = text.length;
  while (end && characters.includes(text[end - 1])) end--;
  return text.slice(0, end);
}

/** Compares arrays as Python compares tuples. */
export const compare = (one, other) => one.map((x, at) => x - other[at]).find(Boolean) ?? 0;
export const least = (items, key) => items.toSorted((one, other) => compare(key(one), key(other)))[0];

/** One of the package's compiled patterns. A match is an array with a `start` and an `end`. */
export class Pattern {
  constructor([source, flags]) {
    [this.anywhere, this.here] = ["g", "y"].map((mode) => new RegExp(source, flags + mode));
  }

  static #run(expression, text, start) {
    expression.lastIndex = start;
    const found = expression.exec(text);
    return found && Object.assign(found, { start: found.index, end: found.index + found[0].length });
  }

  search = (text, start = 0) => Pattern.#run(this.anywhere, text, start);
  match = (text, start = 0) => Pattern.#run(this.here, text, start);
  fullmatch = (text) => new RegExp(`^(?:${this.here.source})$`, this.here.flags.replace("y", "")).exec(text);
  sub = (text, replace) => text.replace(this.anywhere, (...found) => replace(found.at(-1))); // given the groups

  /** Every match from `start` on, but for those that the pattern only skips. */
  all(text, start = 0) {
    const matches = [];
    for (let found; (found = this.search(text, start)); start = Math.max(found.end, found.start + 1)) {
      if (found.groups?.skip === undefined) matches.push(found);
    }
    return matches;
  }
}
