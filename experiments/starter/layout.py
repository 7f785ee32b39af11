"""Texts as people type and save them: signs that touch a name, lists, and many lines to a file."""

from collections.abc import Sequence
from random import Random

import regex
from listing import UNKNOWN, Reading
from passages import Passage, Run

_AROUND = [
    *(("", "[{}]"), ("", "[{},7]"), ("", "[citation needed]"), ("", "({})"), ("", "*"), ("", "†")),
    *(("<i>", "</i>"), ("<strong>", "</strong>"), ("<em>", "</em>"), ("**", "**"), ("`", "`")),
    *(("", "🙂"), ("", "🔥"), ("👉", ""), ("", "®"), ("", "™"), ("#", ""), ("[", "]"), ("", "²")),
    *(("«", "»"), ("“", "”"), ("(", ")"), ("", "--"), ("", "…")),
]
_BETWEEN = [
    ", ",
    ", ",
    ", ",
    "; ",
    ",",
    ";",
    "/",
    " / ",
    "+",
    "|",
    " | ",
    " and ",
    " & ",
    "\n",
    "\n",
]
_BULLETS = ["•", "• ", "- ", "-", "* ", "·", ""]
_NOTES = ["", "", "", "- see page 4", ": open", " (new)", " - 3 days", "– closed", ", since May"]
_SENTENCE_END = regex.compile(r"(?<=\p{Ll}{3} ?[.!?]) (?=\p{Lu}|$)")
_SHORT_TEXT = 160


def joined(passages: Sequence[Passage], separator: str = " ") -> Passage:
    runs = [run for passage in passages for run in (*passage.runs, Run(separator))]
    return Passage(runs[:-1], all(passage.is_complete for passage in passages))


def with_signs(passage: Passage, rng: Random, share: float = 0.5) -> Passage:
    """A share of its mentions get a footnote mark, a tag or the like."""
    runs = []
    for run in passage.runs:
        before, after = (
            rng.choice(_AROUND)
            if run.kb_id not in ("", UNKNOWN) and rng.random() < share
            else ("", "")
        )
        runs += [Run(before), run, Run(after.format(rng.randint(1, 30)))]
    return passage._replace(runs=runs)


def as_a_list(items: Sequence[Sequence[Run]], heading: str, rng: Random) -> Passage:
    """The items after a heading, in a row or one to a line."""
    between, runs = rng.choice(_BETWEEN), list[Run]()
    if any("," in run.text for item in items for run in item):
        between = rng.choice(["; ", "; ", "\n"])
    bullet, has_notes = rng.choice(_BULLETS) * (between == "\n"), rng.random() < 0.4
    for place, item in enumerate(items):
        is_last = between == ", " and place == len(items) - 1 and rng.random() < 0.6
        note = rng.choice(_NOTES) * (has_notes and between == "\n")
        runs += [Run(" and " if is_last else between), Run(bullet), *item, Run(note)]
    opening = heading and heading + rng.choice(
        [":\n"] if between == "\n" else [": ", ": ", ":", " - "]
    )
    return Passage([Run(opening), *runs[1:], Run(rng.choice(["", "."]) * (between != "\n"))], True)


def laid_out(reading: Reading, rng: Random) -> Reading:
    """Some short texts become the lines of one file, and some long ones get a line a sentence."""
    passages, lines, size = list[Passage](), list[Passage](), rng.choice([2, 3, 8, 25, 45])
    share = rng.choice([0, 0.4, 0.6])
    for passage in reading.passages:
        passage = with_signs(passage, rng) if rng.random() < 0.05 else passage
        if len(passage.text) < _SHORT_TEXT and "\n" not in passage.text and rng.random() < share:
            lines.append(passage)
        else:
            passages.append(_by_sentence(passage) if rng.random() < 0.15 else passage)
        if len(lines) == size:
            passages.append(joined(lines, "\n"))
            lines, size = [], rng.choice([2, 3, 8, 25, 45])
    return reading._replace(passages=[*passages, *([joined(lines, "\n")] if lines else [])])


def _by_sentence(passage: Passage) -> Passage:
    runs = [run if run.kb_id else Run(_SENTENCE_END.sub("\n", run.text)) for run in passage.runs]
    return passage._replace(runs=runs)
