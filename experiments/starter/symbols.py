"""Catalogues whose names are symbols, as those of proteins, parts and standards are."""

from collections.abc import Iterator, Sequence
from random import Random
from string import ascii_uppercase

import regex
from layout import as_a_list, joined
from listing import FRAMES, UNKNOWN, Listed, Reading, read_rows
from make_corpus import Material
from ontologies import paragraphs_of
from passages import Passage, Run

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, commonness

# "Bmp4" and "IL-6". Other words in capitals may be symbols too, and teach nothing.
_SYMBOL = regex.compile(r"\b(?:([A-Z][A-Za-z]{1,4})-?\d{1,2}[A-Za-z]?|\w*[A-Z]\w*[A-Z]\w*)\b")


def symbol_readings(material: Material, rng: Random) -> Iterator[Reading]:
    """Real sentences, whose symbols give way to those of an invented catalogue."""
    domains = material.data / "domains/train"
    papers = paragraphs_of(domains / "craft-cl/train.jsonl.gz")
    pages = [paragraph for page in material.pages for paragraph in page.paragraphs]
    names = [row.name for row in read_rows(domains / "synonyms/go.tsv.gz")]
    names = [name for name in names if regex.fullmatch(r"[a-z]+( [a-z]+){1,4}", name)]
    for paragraphs, sizes in ((papers, (9_000, 9_000, 5_000, 2_000, 300)), (pages, (3_000, 100))):
        sentences = [s.text for p in paragraphs for s in p.sentences() if len(s.text) < 300]
        sentences = [text for text in sentences if any(_SYMBOL.findall(text))]
        said = " ".join(sentences)  # A name that they hold would be a mention with no label.
        unsaid = [name for name in names if name not in said]
        yield from (_Catalogue(unsaid, size, rng).reading(sentences, 40) for size in sizes)


class _Catalogue:
    def __init__(self, long_names: Sequence[str], size: int, rng: Random) -> None:
        self._rng, rows, is_described = rng, dict[str, Listed](), rng.random() < 0.7
        while len(rows) < size:
            name = rng.choice(long_names)
            stem, older = self._stem(name), self._stem(rng.choice(long_names))
            for mark in rng.choice([[""], "1", "12", "123", "123456", "AB"]):
                full = f"{name} {mark}".strip()
                aliases = [full, *rng.choice([[], [older + mark], [f"{older}-{mark or 1}"]])]
                rows[stem + mark] = Listed(
                    stem + mark, stem + mark, aliases, (), full * is_described
                )
        self._rows = list(rows.values())
        self._taken = {alias.replace("-", "") for row in rows.values() for alias in row.aliases}
        self._taken |= rows.keys()

    def reading(self, sentences: Sequence[str], n_texts: int) -> Reading:
        rng, texts = self._rng, list[Passage]()
        for _ in range(n_texts):
            topics = [self._mention() for _ in range(rng.choice([1, 2, 4, 8]))]
            parts = [self._filled(s, topics) for s in rng.sample(sentences, rng.choice([1, 3, 6]))]
            if rng.random() < 0.3:
                items = [[self._mention()] for _ in range(rng.randint(3, 9))]
                parts.append(as_a_list(items, rng.choice(FRAMES["headings"]["term"]), rng))
            texts.append(joined(parts))
        return Reading("symbols", self._rows, texts)

    def _stem(self, name: str) -> str:
        rng = self._rng
        while True:
            letters = "".join(word[: rng.choice([1, 1, 2])] for word in name.split())
            stem = (letters.upper() + rng.choice(ascii_uppercase))[: rng.choice([3, 3, 4])]
            if commonness(stem, ENGLISH) < 0.3:
                return stem
            name = " ".join(rng.sample(ascii_uppercase, 3))

    def _mention(self) -> Run:
        rng, row = self._rng, self._rng.choice(self._rows)
        said = rng.choice([row.name, row.name, row.name, *row.aliases])
        if (draw := rng.random()) < 0.15:
            other = row.name.rstrip("0123456789") + str(rng.randint(1, 12))
            return Run(other, NIL) if other not in self._taken else Run(said, row.id)
        if draw < 0.3 and said.isupper():
            return Run(said.capitalize(), row.id)
        return Run(regex.sub(r"(?<=[A-Z])(?=\d)", "-", said) if draw < 0.45 else said, row.id)

    def _filled(self, sentence: str, topics: Sequence[Run]) -> Passage:
        runs, done = list[Run](), 0
        for found in _SYMBOL.finditer(sentence):
            symbol = self._rng.choice(topics) if found[1] else Run(found[0], UNKNOWN)
            runs += [Run(sentence[done : found.start()]), symbol]
            done = found.end()
        return Passage([*runs, Run(sentence[done:])], is_complete=True)
