"""The text path's regular expressions, respelt for JavaScript, so that the site has no copy of them."""

import re
from typing import Any

import regex

# JavaScript's `\w`, `\d` and `\b` know ASCII only. It has no atomic groups or possessive repeats, but a lookahead is
# atomic, and a backreference can then consume what that found. Numbered groups get the names `g1`, `g2` and so on. A
# match that the pattern skips has the group `skip`. This covers what our own patterns use, and no more.
_TOKEN = regex.compile(
    r"\(\*SKIP\)\(\*FAIL\)|\(\?r\)|\((?:\?(?:P<\w+>|i:|<?[=!]|[:>]))?|(?:[*+?]|\{\d*,?\d*\})[+?]?"
    r"|\\(?:p\{\w+\}|u\w{4}|U\w{8}|.)|.",
    regex.DOTALL,
)
_IN_A_SET = regex.compile(r"\[\^?|--|&&|\\(?:p\{\w+\}|u\w{4}|U\w{8}|.)|.", regex.DOTALL)
_SCRIPTS = {"Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"}
_WORD = {re.Pattern: r"\p{L}\p{N}_", regex.Pattern: r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}"}


def _item(token: str, word: str) -> str:
    "A character or an escape, in a form that is valid inside a set and outside."
    classes = {"w": word, "d": r"\p{Nd}", "s": r"\p{White_Space}"}
    if len(token) == 2 and token[1].lower() in classes:
        return f"[{'^' * token[1].isupper()}{classes[token[1].lower()]}]"
    if token.startswith(r"\p"):
        return rf"\p{{Script={token[3:-1]}}}" if token[3:-1] in _SCRIPTS else token
    character = chr(int(token[2:], 16)) if len(token) > 2 else token[-1]
    return character if character.isalnum() else rf"\u{{{ord(character):x}}}"


def _set(pattern: str, at: int, word: str) -> tuple[str, int]:
    "The set that opens at this place, and the place after it."
    opening = _IN_A_SET.findall(pattern, at, at + 2)[0]
    at += len(opening)
    left, items = "", ""
    while (token := _IN_A_SET.match(pattern, at)[0]) != "]":  # type: ignore[index]
        if token[0] == "[":
            inner, at = _set(pattern, at, word)
            items += inner
            continue
        at += len(token)
        if token in ("--", "&&"):
            left, items = f"[{left}[{items}]]{token}", ""
        else:
            items += "-" if token == "-" and items and pattern[at] != "]" else _item(token, word)
    return f"{opening}{left}[{items}]]", at + 1


def for_javascript(compiled: Any) -> tuple[str, str]:
    "The source and the flags of a `RegExp` that finds what a pattern of `re` or of `regex` does."
    pattern, word = compiled.pattern, _WORD[type(compiled)]
    atoms: list[str] = []
    groups: list[tuple[str, int]] = []  # each open one's kind, and its first atom
    numbered = at = 0

    def atomic(inner: str) -> str:
        return rf"(?:(?=(?<a{at}>{inner}))\k<a{at}>)"

    while at < len(pattern):
        token = _TOKEN.match(pattern, at)[0]  # type: ignore[index]
        ignores_case = any(kind == "(?i:" for kind, _ in groups)
        if token == "[":
            found, at = _set(pattern, at, word)
            atoms.append(found.replace("a-z", "a-zA-Z") if ignores_case else found)
            continue
        at += len(token)
        if token in (special := {"(*SKIP)(*FAIL)": "(?<skip>)", "(?r)": "", r"\X": r"(?:\P{M}\p{M}*)"}):
            atoms.append(special[token])
        elif token[0] == "(":
            numbered += token == "("
            groups.append((f"(?<g{numbered}>" if token == "(" else token.replace("P<", "<"), len(atoms)))
        elif token == ")":
            kind, first = groups.pop()
            inner = "".join(atoms[first:])
            atoms[first:] = [atomic(inner) if kind == "(?>" else f"{kind.replace('?i:', '?:')}{inner})"]
        elif token[0] in "*+?" or (token[0] == "{" and len(token) > 1):
            is_possessive = len(token) > 1 and token[-1] == "+"
            atoms[-1] = atomic(atoms[-1] + token[:-1]) if is_possessive else atoms[-1] + token
        elif token == r"\b":
            atoms.append(f"(?:(?<=[{word}])(?![{word}])|(?<![{word}])(?=[{word}]))")
        elif token[0] == "\\" and token[1].isdigit():
            atoms.append(rf"\k<g{token[1]}>")
        elif ignores_case and token.isalpha():
            atoms.append(f"[{token}{token.swapcase()}]")
        else:
            atoms.append(token if token in "|.^$" else _item(token, word))
    from_the_right = "$" * pattern.startswith("(?r)")
    return "".join(atoms) + from_the_right, "iv" if compiled.flags & re.IGNORECASE else "v"
