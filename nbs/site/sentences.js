// mgmo_nb.inference.sentences, function for function. `segment` is the sentencex library's.
import { first, isAscii, isDigit, isLower, isTitle, isUpper, least } from "./strings.js";

function endsHere(rules, before, after, isCommon, segment) {
  const isAbbreviationIn = (language) => segment(language, `a ${before}. Aaa a`).length === 1;
  if (isDigit(before)) return segment(rules.source, `a ${before}. ${after} a`).length > 1;
  const isListed = isAbbreviationIn(rules.source) || (isUpper(first(before)) && isAbbreviationIn("en"));
  if (rules.TITLES.includes(before) || (isListed && isTitle(before) && before.length > 1)) return false;
  const isAbbreviation = isListed || /^\p{L}$/u.test(before) || before.includes(".");
  if (isLower(first(after)) || isDigit(first(after))) return !isAbbreviation && (before.length > 4 || isCommon(before));
  return !isAbbreviation || isCommon(after);
}

export async function splitSentences(rules, line, isCommon, loadSegment) {
  const cuts = rules.NEW_BLOCK.all(line).map((block) => block.start);
  for (const end of rules.END.all(line)) {
    const before = rules.LAST_WORD.search(line.slice(Math.max(0, end.start - 30), end.start))[0];
    const { g1: after, g2: itsStop } = rules.NEXT_WORD.match(line, end.end).groups;
    const isSpaced = end[0].endsWith(" ") || !isAscii(end.groups.stop);
    if (!after || !(isSpaced || (isLower(before.slice(-2)) && isTitle(after) && before.length > 2))) continue;
    if (end.groups.stop === ".") {
      const next = itsStop && after.length <= 2 ? `${after}.` : after;
      if (endsHere(rules, before, next, isCommon, await loadSegment())) cuts.push(end.end);
    } else if (isLower(first(line)) || !isLower(first(after))) cuts.push(end.end);
  }
  const edges = [...new Set([0, ...cuts, line.length])].sort((one, other) => one - other);
  return edges.slice(1).map((end, n) => line.slice(edges[n], end));
}

export function halves(rules, sentence) {
  const size = sentence.length;
  let cuts = [];
  for (const [n, pause] of rules.PAUSES.entries()) {
    const margin = n < 2 ? Math.floor(size / 5) : 0;
    cuts = pause.all(sentence).map((found) => found.end).filter((cut) => margin < cut && cut < size - margin);
    if (cuts.length) break;
  }
  const cut = least(cuts, (own) => [Math.abs(2 * own - size)]) ?? Math.floor(size / 2);
  return [sentence.slice(0, cut), sentence.slice(cut)];
}
