// mgmo_nb.inference.protection, function for function. `rules` has that module's patterns and constants.
import { compare, first, isAlnum, last, least, normalize, rstrip, wordsOf } from "./strings.js";

const opens = (span) => span.after !== " " && (span.before === " " || isAlnum(span.after));
const lstrip = (text) => text.replace(/^ +/, "");

function* cycle(items) {
  for (;;) yield* items;
}

export function hide(rules, sentence, spans, taught) {
  const placeholders = Object.fromEntries(Object.entries(rules.PLACEHOLDERS_OF).map(([kind, own]) => [kind, cycle(own)]));
  const spareDigits = cycle([...rules.TWO_DIGITS.filter((digits) => !sentence.includes(digits)), ...rules.TWO_DIGITS]);
  const hidden = [];
  let source = "";
  let done = 0;
  for (const { kind, start, end } of spans) {
    const text = sentence.slice(start, end);
    let standIn = "";
    if (kind === "number" && rules.UP_TO_TWELVE.fullmatch(text)) standIn = text;
    else if (taught.includes(kind)) standIn = placeholders[kind].next().value;
    else if (kind === "number" && taught.includes("word")) standIn = placeholders.word.next().value;
    else if (kind !== "mark") standIn = (kind !== "word" && rules.SHORT_NUMBER.fullmatch(text)?.groups.g1) || spareDigits.next().value;
    const left = sentence.slice(done, start);
    const [before, after] = [last(sentence.slice(0, start)) || " ", first(sentence.slice(end)) || " "];
    hidden.push({ text, kind, standIn, place: wordsOf(source + left).length, before, after });
    const isApart = after !== " " && (before === " " || isAlnum(before + after));
    source += kind === "mark" ? rstrip(left) + standIn + (isApart ? " " : "") : left + standIn;
    done = end;
  }
  source += sentence.slice(done);
  const words = Math.max(1, wordsOf(source).length);
  return { source, hidden: hidden.map((span) => ({ ...span, place: span.place / words })) };
}

function betweenWords(translation, span) {
  const end = rstrip(translation, ".!?…。！？ ").length;
  const gaps = [0, ...[...translation.slice(0, end).matchAll(/ /g)].map((gap) => gap.index), end];
  const at = gaps[Math.abs(Math.round(span.place * (gaps.length - 1) + (opens(span) ? -0.15 : 0.15)))];
  return [at, at];
}

function slotsFor(rules, translation, hidden) {
  const free = new Map(rules.SLOT.all(translation).map((found) => [[found.start, found.end], found[0]]));
  const slots = new Map();
  const take = (span, slot) => slot && free.delete(slot) && slots.set(span, slot);
  for (const span of hidden) take(span, [...free.keys()].find((slot) => free.get(slot) === span.standIn));
  const standIns = hidden.map((span) => span.standIn);
  for (const span of hidden.filter((own) => !slots.has(own) && own.kind !== "mark")) {
    const others = [...free.keys()].filter((slot) => !rules.PLACEHOLDERS_OF.mark.includes(free.get(slot)));
    take(span, least(others, (slot) => [standIns.includes(free.get(slot)), Math.abs(slot[0] / translation.length - span.place)]));
  }
  for (const span of hidden) {
    const mayBeAWord = span.kind === "digits" && span.text.length === 1 && rules.ORDINAL.match(span.after);
    if (!slots.has(span) && !mayBeAWord) slots.set(span, betweenWords(translation, span));
  }
  const marks = hidden.filter((span) => span.kind === "mark");
  marks.map((span) => slots.get(span)).sort(compare).forEach((slot, n) => slots.set(marks[n], slot));
  const placed = hidden.filter((span) => slots.has(span)).map((span) => [slots.get(span), span]);
  return { placed: placed.sort((one, other) => compare(one[0], other[0])), free: [...free.keys()] };
}

function withMark(left, mark, right) {
  const gap = left.endsWith(" ") || right.startsWith(" ") ? " " : "";
  [left, right] = [rstrip(left), lstrip(right)];
  if (opens(mark)) return [left + gap + mark.text, right];
  if (mark.before === " ") return [`${left} ${mark.text}`, (isAlnum(first(right)) ? " " : gap) + right];
  return [left + mark.text, gap + right];
}

function withWord(left, span, right, standsApart) {
  if (standsApart || (isAlnum(last(left)) && !isAlnum(span.before))) left = `${rstrip(left)} `;
  if (isAlnum(first(right)) && (standsApart || !(isAlnum(span.after) || span.kind !== "word"))) right = ` ${right}`;
  return [left + span.text, right];
}

export function restore(rules, translation, hidden) {
  const { placed, free } = slotsFor(rules, translation, hidden);
  const standIns = [...rules.PLACEHOLDERS, ...hidden.map((span) => span.standIn)];
  const words = placed.filter(([, span]) => span.kind !== "mark").map(([slot]) => slot);
  const text = translation.split("");
  for (const [start, end] of free) {
    const gaps = words.map((other) => translation.slice(Math.min(end, other[1]), Math.max(start, other[0])));
    if (standIns.includes(translation.slice(start, end)) || gaps.some((gap) => gap === "" || gap === " ")) text.fill("", start, end);
  }
  const starts = [...placed.map(([[start]]) => start), text.length];
  let done = text.slice(0, starts[0]).join("");
  let touchesAWord = false;
  for (const [n, [[start, end], span]] of placed.entries()) {
    const next = text.slice(end, starts[n + 1]).join("");
    const [left, right] = span.kind === "mark" ? withMark(done, span, next) : withWord(done, span, next, start === end || touchesAWord);
    done = left + right;
    touchesAWord = span.kind !== "mark" && !right;
  }
  return rules.LATE_HOUR.sub(normalize(done), ({ g1, g2 }) => `${g1}:${g2 ?? "00"}`);
}
