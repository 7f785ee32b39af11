"""Real text in other languages. Its editors left names unlinked, and those teach nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random

import regex
from listing import UNKNOWN, Reading, read_rows
from passages import Passage, Run, read_news

from spacy_he2eel.episode.language import commonness

_LETTERS = {"humboldt-de": 150_000, "berlin-letters-de": 60_000, "letters-fr": 60_000}
_MANUALS = {
    "es": 14_000,
    "fr": 8_000,
    "pt": 8_000,
    "ru": 12_000,
    "ja": 7_000,
    "ko": 7_000,
    "zh": 6_000,
}
_CAPITALISED = regex.compile(r"\b\p{Lu}[\p{L}’'-]+")
_LONGEST = 1_500


def foreign_readings(folder: Path, rng: Random) -> Iterator[Reading]:
    """The sizes above are in characters."""
    for name, size in _LETTERS.items():
        rows, language = read_rows(folder / name), name[-2:]
        names = {row.name for row in rows}
        doubts = partial(_may_be_a_name, language=language, names=names)
        passages = _drawn(folder / name, size, rng)
        yield Reading(
            "editions", rows, [_doubting(p, _CAPITALISED, doubts) for p in passages], language
        )
    for language, size in _MANUALS.items():
        rows, passages = (
            read_rows(folder / f"mdn-{language}"),
            _drawn(folder / f"mdn-{language}", size, rng),
        )
        said = {link.text for passage in passages for link in passage.links}
        said |= {part.strip() for row in rows for part in regex.split("[:(（)）]", row.name)}
        longest_first = sorted(
            (words for words in said if len(words) > 1), key=lambda w: (-len(w), w)
        )
        known = regex.compile(r"(?<![a-z])\L<names>(?![a-z])", regex.I, names=longest_first)
        yield Reading("manuals", rows, [_doubting(p, known, bool) for p in passages], language)


def _drawn(folder: Path, n_chars: int, rng: Random) -> list[Passage]:
    texts = [p for p in read_news(folder / "train.jsonl.gz") if p.links and len(p.text) < _LONGEST]
    kept = []
    for passage in rng.sample(texts, len(texts)):
        kept.append(passage)
        if (n_chars := n_chars - len(passage.text)) <= 0:
            break
    return kept


def _may_be_a_name(word: str, language: str, names: set[str]) -> bool:
    """A common word with a capital is a German noun, or opens a sentence."""
    return not commonness(word, language) or (word in names and commonness(word, language) < 0.5)


def _doubting(
    passage: Passage, pattern: regex.Pattern[str], doubts: Callable[[str], bool]
) -> Passage:
    runs = []
    for run in passage.runs:
        position = 0
        for found in () if run.kb_id else pattern.finditer(run.text):
            if doubts(found[0]):
                runs += [Run(run.text[position : found.start()]), Run(found[0], UNKNOWN)]
                position = found.end()
        runs.append(Run(run.text[position:], run.kb_id))
    return Passage(runs, is_complete=True)
