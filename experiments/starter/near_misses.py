"""Tiny tables whose rows a text nearly names. Only the low-level stage reads them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from random import Random

import regex
from listing import FRAMES, Listed, Reading
from make_corpus import Material
from passages import Passage, Run
from phrases import Phrases
from rapidfuzz import process
from rapidfuzz.distance import OSA
from registers import LEGAL_FORMS, TRADES, Registers
from sentences import Slot, sentences_of, slots_of

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, commonness
from spacy_he2eel.learning.typos import with_typos

_SHORT_DESCRIPTION = regex.compile(r"(?:[\p{L}'-]+ ){0,5}\p{L}{4,}\b")


def near_miss_readings(material: Material, registers: Registers, rng: Random) -> Iterator[Reading]:
    rows = material.encyclopedia.rows

    def if_a_thing(link: Run) -> str | None:
        is_noun = regex.fullmatch("[a-z]{4,12}", link.text) and link.kb_id in rows
        return "thing" if is_noun and commonness(link.text, ENGLISH) else None

    things = slots_of(sentences_of(material.pages, rng), if_a_thing)["thing"]
    misses = NearMisses(registers, things, rng)
    yield from (misses.known_names() for _ in range(90))
    yield from (misses.firms() for _ in range(110))
    yield from (misses.named_after_things() for _ in range(170))


class NearMisses(Phrases):
    """`things` are sentences in which a common noun is linked."""

    def __init__(self, registers: Registers, things: list[Slot], rng: Random) -> None:
        super().__init__(registers, rng)
        self._things, self._alike = things, defaultdict[str, list[str]](list)
        names = (row.name for kind in ("place", "person") for row in registers.by_kind[kind])
        words = {word for name in names for word in regex.findall(r"\b[A-Z][a-z]{4,}\b", name)}
        known = sorted(word for word in words if commonness(word, ENGLISH) > 0.15)
        edits = process.cdist(known, known, scorer=OSA.distance, score_cutoff=2)
        for a, b in zip(*((edits > 0) & (edits <= 2)).nonzero(), strict=True):
            if known[a][0] == known[b][0] and known[a] not in known[b] and known[b] not in known[a]:
                self._alike[known[a]] += [known[b]] * (5 if edits[a, b] == 1 else 1)

    def known_names(self) -> Reading:
        """A name that everyone knows is no misspelling of another."""
        rng, said = self._rng, list[Run]()
        for word in rng.sample(list(self._alike), rng.choice([2, 4, 8])):
            form = rng.choice(FRAMES["named_for_places"])
            name, other = form.format(word), form.format(rng.choice(self._alike[word]))
            said += [Run(name, name), Run(self._misspelt(name), name), *[Run(other, NIL)] * 2]
        listed = list(dict.fromkeys(run.kb_id for run in said if run.kb_id != NIL))
        said = [run for run in said if run.kb_id != NIL or run.text not in listed]
        return Reading("near misses", self._rows(listed), self._texts(said))

    def firms(self) -> Reading:
        """Another firm starts alike, or has the same first word and another trade."""
        rng, said, rows = self._rng, list[Run](), list[Listed]()
        is_upper, has_tickers = rng.choice([0, 0.4, 1]), rng.random() < 0.6
        for stem in {self._invented(): None for _ in range(rng.choice([2, 4, 7]))}:
            trade, other = rng.sample([*TRADES, *FRAMES["other_trades"]], 2)
            name = f"{stem} {trade} {rng.choice(LEGAL_FORMS)}"
            ticker = regex.sub("[AEIOU]", "", stem.upper())[:4]
            name = name.upper() if rng.random() < is_upper else name
            rows.append(Listed(stem, name, [ticker] * (has_tickers and len(ticker) > 2)))
            forms = stem, f"{stem} {trade}", f"{stem} {trade} {rng.choice(LEGAL_FORMS)}"
            said += [Run(form, stem) for form in (*forms, self._misspelt(forms[1]))]
            said.append(Run(f"{self._lookalike(stem)} {trade}", NIL))
            said.append(Run(f"{stem[:-3]}{self._other_ending(stem[-3:])} {trade}", NIL))
            said.append(Run(f"{stem} {other} {rng.choice(LEGAL_FORMS[:6])}", NIL))
        return Reading("near misses", rows, self._texts(said))

    def named_after_things(self) -> Reading:
        """A firm or a product has a thing's name, and the text speaks of the thing."""
        rng, texts = self._rng, list[Passage]()
        slots = {slot.link.text: slot for slot in rng.sample(self._things, rng.choice([3, 5, 8]))}
        firms = [self._name("company") for _ in range(rng.choice([1, 3, 8]))]
        for word, slot in slots.items():
            texts.append(slot.filled([Run(word)]))
            if rng.random() < 0.4:
                frame = rng.choice(FRAMES["about"][rng.choice(["company", "thing"])])
                texts.append(self._filled(frame, any=partial(list, [Run(*[word.title()] * 2)])))
        rows = self._rows(list(dict.fromkeys([*map(str.title, slots), *firms])), describes=True)
        return Reading("named after things", rows, texts)

    def _rows(self, names: list[str], *, describes: bool = False) -> list[Listed]:
        rng, describes = self._rng, describes or self._rng.random() < 0.4

        def description() -> str:
            real = _SHORT_DESCRIPTION.match(
                rng.choice(self._registers.by_kind["company"]).description
            )
            said = (
                real[0]
                if real and rng.random() < 0.6
                else rng.choice(FRAMES["descriptions"]["thing"])
            )
            return (said[0].upper() + said[1:]) * describes

        return [Listed(name, name, description=description()) for name in names]

    def _texts(self, said: list[Run]) -> list[Passage]:
        """Some are a name alone, as `match` reads one."""
        rng, frames = self._rng, [*FRAMES["about"]["company"], "{any}", "{any}"]
        return [self._filled(rng.choice(frames), any=lambda: [rng.choice(said)]) for _ in range(10)]

    def _misspelt(self, name: str) -> str:
        words = with_typos(name.split(), [range(len(name.split()))], self._rng)
        is_a_word = any(commonness(word, ENGLISH) for word in set(words) - set(name.split()))
        return name if is_a_word else " ".join(words)

    def _other_ending(self, ending: str) -> str:
        while OSA.distance(ending, other := self._invented()[-3:].lower()) < 2:
            pass
        return other
