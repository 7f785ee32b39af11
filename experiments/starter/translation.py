"""Labelled English, made to look like another language, of which little is labelled.

Each word gives way to the one that is as common there, in any of its inflections. The result means
nothing. But its words are as common, and as unreadable to the encoder, as those of real text.
"""

import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path
from random import Random
from string import ascii_lowercase
from zlib import crc32

import regex
import wordfreq
from listing import UNKNOWN, Listed, Reading
from passages import Passage, Run

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, stem_in

LANGUAGES = tomllib.loads(Path(__file__).with_name("languages.toml").read_text(encoding="utf-8"))
_WORD = regex.compile(r"(?<!\w)[A-Za-z]+(?!\w)")
_OF_A_PEOPLE = regex.compile(r"\p{Lu}\p{Ll}+(?:ans?|ese|ish|ch|i)")
_LAST_VOWEL = regex.compile(r"(?<=\w{3})[aeiouyаеиоуыя]$")
_SPELT_ABROAD = [
    *(("c", "k"), ("k", "c"), ("s", "z"), ("z", "s"), ("ss", "s"), ("ll", "l"), ("y", "i")),
    *(("ph", "f"), ("th", "t"), ("w", "v"), ("ou", "u"), ("o", "u"), ("e", "i"), ("a", "á")),
    *(("y$", "ia"), ("e$", ""), ("$", "a"), ("$", "o"), ("$", "en"), ("a$", "ie"), ("n", "nn")),
]
_SCRIPTS = {"letters": r"\p{Cyrillic}+", "syllables": r"[\p{Han}\p{Hiragana}]+"}
_SYLLABLE = regex.compile(r"[^aeiouy]?[aeiouy]+|.")
_NEEDLESS_SPACE = regex.compile(r"(?<![A-Z\d]) | (?![A-Z\d])")
_FULL_STOP = regex.compile(r"\.(?= |$)")
_FUNCTION_WORDS, _MOST_FORMS = 120, 8


@cache
def _families(language: str) -> list[dict[str, float]]:
    """The forms of each stem, with their frequencies. The commonest stem is first."""
    families = defaultdict[str, dict[str, float]](dict)
    habits = LANGUAGES.get(language, ())
    script = next((own for key, own in _SCRIPTS.items() if key in habits), r"\p{Latin}+")
    for word, share in wordfreq.get_frequency_dict(language, "small").items():
        if (
            regex.fullmatch(script, word)
            and len(own := families[stem_in(word, language)]) < _MOST_FORMS
        ):
            own[word] = share
    return sorted(families.values(), key=lambda forms: -sum(forms.values()))


@cache
def _english_ranks() -> dict[str, int]:
    return {stem_in(next(iter(own)), ENGLISH): rank for rank, own in enumerate(_families(ENGLISH))}


def spelt_abroad(word: str, rng: Random) -> str:
    """As another language may write the same name."""
    changes = [(old, new) for old, new in _SPELT_ABROAD if regex.search(old, word[1:])]
    return (
        word[0] + regex.sub(*rng.choice(changes), word[1:], count=1)
        if len(word) > 4 and not word.isupper()
        else word
    )


class Translation:
    """With `keeps_table`, the table stays English, and only resembles the mentions."""

    def __init__(self, language: str, rng: Random, *, keeps_table: bool = False) -> None:
        self._language, self._rng, self._keeps_table = language, rng, keeps_table
        self._habits = LANGUAGES[language]
        self._letters = str.maketrans(ascii_lowercase, self._habits.get("letters", ascii_lowercase))

    def of(self, reading: Reading) -> Reading:
        names = {row.id: row.name for row in reading.rows}
        passages = [
            Passage([self._run(run, names.get(run.kb_id)) for run in p.runs], p.is_complete)
            for p in reading.passages
        ]
        rows = reading.rows if self._keeps_table else list(map(self._row, reading.rows))
        return Reading(f"translated {reading.kind}", rows, passages, self._language)

    def _row(self, row: Listed) -> Listed:
        name, description, *aliases = (
            self._name(text, 0) for text in (row.name, row.description, *row.aliases)
        )
        types = [self._words(text, 0) for text in row.types]
        return row._replace(name=name, aliases=aliases, types=types, description=description)

    def _run(self, run: Run, name: str | None) -> Run:
        inflected, rng = self._habits["inflected"], self._rng
        is_adjective = name and run.text not in name and _OF_A_PEOPLE.fullmatch(run.text)
        if name and is_adjective and " " not in name:
            stem = _LAST_VOWEL.sub("", name if self._keeps_table else self._words(name, 0))
            return Run((stem + rng.choice(self._habits["adjectives"])).lower(), run.kb_id)
        if self._keeps_table and run.kb_id not in ("", UNKNOWN):
            words = _WORD.sub(
                lambda word: self._borrowed(word[0], is_known=run.kb_id != NIL), run.text
            )
            return Run(words, run.kb_id)
        return Run((self._name if run.kb_id else self._words)(run.text, inflected), run.kb_id)

    def _name(self, text: str, inflected: float) -> str:
        return self._words(text, inflected).replace("。", "")

    def _borrowed(self, word: str, *, is_known: bool) -> str:
        word = spelt_abroad(word, self._rng) if is_known and self._rng.random() < 0.45 else word
        return self._with_ending(word) if self._rng.random() < self._habits["inflected"] else word

    def _words(self, text: str, inflected: float) -> str:
        text = _WORD.sub(lambda word: self._word(word[0], inflected), text)
        if "syllables" not in self._habits:
            return text
        return _NEEDLESS_SPACE.sub("", _FULL_STOP.sub("。", text).replace(", ", "，"))

    def _word(self, word: str, inflected: float) -> str:
        lower, families = word.lower(), _families(self._language)
        if len(word) < 6 and word.isupper():
            return lower.translate(self._letters).upper()
        rank = _english_ranks().get(stem_in(lower, ENGLISH), len(families))
        is_inflected = self._rng.random() < inflected
        if rank < len(families) // 2:
            forms = list(families[rank])
            said = self._rng.choice(forms) if is_inflected and rank > _FUNCTION_WORDS else forms[0]
        elif syllables := self._habits.get("syllables"):
            codes = (crc32(sound.encode()) for sound in _SYLLABLE.findall(lower)[:5])
            said = "".join(syllables[code % len(syllables)] for code in codes)
        else:
            said = lower.translate(self._letters)
            said = self._with_ending(said) if is_inflected else said
        is_noun = rank > _FUNCTION_WORDS and crc32(stem_in(lower, ENGLISH).encode()) % 2
        if word.isupper():
            return said.upper()
        has_capital = word[0].isupper() or (is_noun and self._habits.get("capital_nouns"))
        return said.capitalize() if has_capital else said

    def _with_ending(self, word: str) -> str:
        if len(word) < 3 or word.isupper() or not (endings := self._habits["endings"]):
            return word
        ending = self._rng.choice(endings)
        return (word if ending[0] in "nsl" else _LAST_VOWEL.sub("", word)) + ending
