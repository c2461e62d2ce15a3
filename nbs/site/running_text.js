// mgmo_nb.inference.running_text with every step on, and the typography and spans that it uses.
// The patterns and constants come from the package, when the site is built. A test holds the rest to Python's output.
import { hide, restore } from "./protection.js";
import { halves, splitSentences } from "./sentences.js";
import { Pattern, isAlnum, isAscii, isUpper, last, least, normalize, rstrip, spaces, title, wordsOf } from "./strings.js";

function outsideVerbatim(rules, pattern, text) {
  const matches = [];
  let start = 0;
  for (const span of rules.MAY_HAVE_VERBATIM.search(text) ? rules.VERBATIM.all(text) : []) {
    matches.push(...pattern.all(text.slice(0, span.start), start));
    start = span.end;
  }
  return [...matches, ...pattern.all(text, start)];
}

function opens(line, at) {
  const isFreeBefore = at === 0 || " ([{'’".includes(line[at - 1]);
  const isFreeAfter = at + 1 === line.length || " .,;:!?)]}".includes(line[at + 1]);
  return isFreeBefore !== isFreeAfter ? isFreeBefore : "«“„‹「".includes(line[at]);
}

function respell(rules, line) {
  let respelt = "";
  let done = 0;
  for (const found of outsideVerbatim(rules, rules.unknown, line)) {
    const between = line.slice(done, found.start);
    done = found.end;
    if (!rules.QUOTES.includes(found[0])) respelt += between + (rules.nearest[found[0]] ?? found[0]);
    else if (opens(line, found.start)) {
      respelt += between + rules.quotes[0];
      done += line[done] === " ";
    } else respelt += rstrip(between) + rules.quotes[1];
  }
  return normalize(respelt + line.slice(done));
}

function findSpans(rules, sentence) {
  const verbatim = rules.MAY_HAVE_VERBATIM.search(sentence) ? rules.VERBATIM.all(sentence) : [];
  const found = [...verbatim, ...outsideVerbatim(rules, rules.spans, sentence)];
  const spans = [];
  for (const { groups, start, end } of found.sort((one, other) => one.start - other.start)) {
    const kind = ["number", "digits", "word", "mark"].find((name) => groups[name] !== undefined);
    const gap = spans.at(-1)?.kind === kind ? sentence.slice(spans.at(-1).end, start) : null;
    const joins = gap === "" || (kind === "word" && (gap === " " || gap === "-"));
    spans.push({ kind, start: joins ? spans.pop().start : start, end });
  }
  return spans;
}

function afterEdge(rules, sentence, spans) {
  const bullet = rules.BULLET.match(sentence);
  if (bullet && bullet.end < sentence.length) return bullet.end;
  const marks = spans.filter((span) => span.kind === "mark");
  let start = 0;
  for (const mark of marks) if (mark.start === start) start = mark.end + (sentence[mark.end] === " ");
  if (start) return start % sentence.length;
  let end = sentence.length;
  while (marks.at(-1)?.end === end && (marks.length === 1 || !isAlnum(last(sentence.slice(0, marks.at(-1).start))))) {
    end = marks.pop().start;
    end -= sentence[end - 1] === " " && marks.at(-1)?.end === end - 1;
  }
  return sentence ? end % sentence.length : 0;
}

function withoutLoops(rules, translation, source) {
  const words = rules.WORD.all(translation.toLowerCase()).map((found) => found[0]);
  const isShort = spaces(source) < rules.SHORT;
  const loops = isShort || words.some((word) => word.length > 14) ? [rules.IN_A_WORD] : [];
  if (isShort) loops.push(rules.TWICE);
  else if (new Set(words.slice(1).map((word, n) => `${words[n]} ${word}`)).size < words.length - 1) loops.push(rules.THRICE, rules.PHRASE_TWICE);
  if (words[0] === words[1]) loops.push(rules.FIRST_WORD_TWICE);
  for (const loop of loops) {
    if (!(loop === rules.IN_A_WORD ? loop : rules.TWICE).search(source)) translation = loop.sub(translation, ({ g1, g2, g3 }) => g1 ?? g2 ?? g3);
  }
  return translation;
}

export class TextPath {
  constructor(tokenizer, about, loadSegment) {
    const patterns = Object.entries(about.patterns).map(([name, pattern]) => [name, new Pattern(pattern)]);
    this.rules = { ...about, ...Object.fromEntries(patterns), PAUSES: about.PAUSES.map((pause) => new Pattern(pause)) };
    this.tokenizer = tokenizer;
    this.loadSegment = loadSegment;
  }

  /** The parts of a line: each a sentence for the model, with its `source`, or a `text` to copy. */
  async pieces(line) {
    if (!this.rules.LETTER.search(line)) return [{ text: line }];
    const isCommon = (word) => this.tokenizer.encode(word.toLowerCase()).length === 1;
    const sentences = await splitSentences(this.rules, respell(this.rules, normalize(line)), isCommon, this.loadSegment);
    return sentences.flatMap(this.#piecesOf);
  }

  #piecesOf = (text) => {
    const { rules } = this;
    const sentence = rstrip(text);
    const spans = findSpans(rules, sentence);
    if (spans.length > rules.MOST_SPANS) return halves(rules, text).flatMap(this.#piecesOf);
    const cut = afterEdge(rules, sentence, spans);
    if (cut) return [text.slice(0, cut), text.slice(cut)].flatMap(this.#piecesOf);
    const { source: asTyped, hidden } = hide(rules, sentence, spans, rules.placeholders);
    if (!rules.LETTER.search(asTyped) || rules.BULLET.fullmatch(text)) return [{ text }];
    const source = isUpper(asTyped) ? this.#inUsualCase(asTyped) : asTyped;
    const withAddedStop = isAlnum(last(source)) && spaces(source) < rules.SHORT;
    const ids = this.tokenizer.encode(withAddedStop ? `${source}.` : source);
    if (ids.length > rules.max_tokens && sentence.length > 1) return halves(rules, text).flatMap(this.#piecesOf);
    return [{ text, source, ids, hidden, inCapitals: source !== asTyped, withAddedStop }];
  };

  #inUsualCase(sentence) {
    const cost = (form) => ((ids) => [ids.length, Math.max(...ids)])(this.tokenizer.encode(form));
    let isFirst = true;
    return sentence.replace(this.rules.WORD.anywhere, (word) => {
      const forms = [word.toLowerCase(), title(word), word].slice(Number(isFirst));
      isFirst = false;
      return least(forms, cost);
    });
  }

  /** A piece's translation as the user gets it; nothing, if the model wrote no translation of it. */
  finish(piece, written) {
    const { rules } = this;
    let translation = withoutLoops(rules, written.replaceAll("\ufffd", ""), piece.source);
    const words = wordsOf(piece.source).length;
    if (words <= 2 && wordsOf(translation).length > Math.max(2 * words + 1, piece.ids.length)) return "";
    if (!rstrip(translation, ` .${rules.PLACEHOLDERS}`)) return "";
    if (piece.withAddedStop) translation = rstrip(translation, ".。");
    if (piece.inCapitals) translation = translation.toUpperCase();
    return (piece.hidden.length || !isAscii(translation) ? restore(rules, translation, piece.hidden) : translation).trim();
  }

  join(pieces, translations) {
    const parts = pieces.map((piece, n) => {
      const isApart = (piece.text.endsWith(" ") || (piece.source && pieces[n + 1]?.source)) && !/[。！？]$/.test(translations[n]);
      return (translations[n] || piece.text) + (isApart ? " " : "");
    });
    return normalize(parts.join(""));
  }
}
