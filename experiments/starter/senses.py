"""Small tables in which only a description tells whether, or to which row, a name links."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from random import Random

import regex
from encyclopedia import Encyclopedia
from layout import joined
from listing import FRAMES, Listed, Reading
from passages import Passage, Run
from phrases import Phrases
from registers import TRADES, Registers
from sentences import Slot

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, commonness, stem_in

_DESCRIPTION = regex.compile(
    r"(?:(?!(?:who|that|which) )[\p{L}'-]+ ){1,7}(?!that|which)\p{L}{4,}\b"
)
_COMMON = 0.6


def _telling(text: str) -> set[str]:
    words = regex.findall(r"\b\p{Ll}{4,}\b", text)
    return {stem_in(word, ENGLISH) for word in words if commonness(word, ENGLISH) < _COMMON}


class Senses(Phrases):
    """`slots` are sentences about described entities of any kind."""

    def __init__(
        self, registers: Registers, encyclopedia: Encyclopedia, slots: Sequence[Slot], rng: Random
    ) -> None:
        super().__init__(registers, rng)
        rows, self._descriptions = encyclopedia.rows, dict[str, str]()
        self._telling, self._neutral = list[Slot](), list[Slot]()
        for slot in slots:
            row = rows[slot.link.kb_id]
            short = _DESCRIPTION.match(row.description)
            if short and short[0] not in slot.rest and row.name.startswith(slot.link.text):
                self._descriptions[row.id] = short[0]
                is_telling = _telling(row.description) & _telling(slot.rest)
                (self._telling if is_telling else self._neutral).append(slot)
        self._by_trade: Mapping[str, list[str]] = defaultdict(list)
        for row in registers.by_kind["person"]:
            if short := _DESCRIPTION.match(row.description):
                self._by_trade[registers.nouns.get(row.id, "")].append(short[0])

    def strangers(self) -> Reading:
        """A row has the very name, and may be of someone or something else."""
        rng, rows, texts = self._rng, dict[str, Listed](), list[Passage]()
        telling = rng.sample(self._telling, 6)
        for slot in (*telling, *rng.sample(self._neutral, 3)):
            name, id = slot.link
            other = self._descriptions[rng.choice(self._telling).link.kb_id]
            is_apart = not _telling(other) & _telling(f"{slot.rest} {self._descriptions[id]}")
            is_stranger = is_apart and slot in telling and rng.random() < 0.45
            if name not in rows:
                rows[name] = self._row(name, name, other if is_stranger else self._descriptions[id])
                texts.append(slot.filled([Run(name, NIL if is_stranger else name)]))
        for name in sorted({self._name("person") for _ in range(5)} - rows.keys()):
            own, other = rng.sample(sorted(self._by_trade), 2)
            is_stranger, frame = rng.random() < 0.5, rng.choice(FRAMES["introductions"])
            rows[name] = self._row(name, name, rng.choice(self._by_trade[own]))
            said = rng.choice(self._by_trade[other if is_stranger else own])
            mention = Run(name, NIL if is_stranger and "{trade}" in frame else name)
            passage = self._filled(
                frame, any=partial(list, [mention]), trade=partial(list, [Run(said)])
            )
            texts.append(passage._replace(is_complete=False))
        return Reading("strangers", list(rows.values()), texts)

    def lines(self) -> Reading:
        """Rows share a short name, and each line of a file is about another."""
        rng, rows, texts = self._rng, list[Listed](), list[Passage]()
        for word in {self._invented(): None for _ in range(3)}:
            slots = {
                slot.link.kb_id: slot for slot in rng.sample(self._telling, rng.choice([2, 2, 3]))
            }
            for id, trade in zip(slots, rng.sample(TRADES, len(slots)), strict=True):
                rows.append(
                    self._row(id + word, f"{word} {trade}", self._descriptions[id])._replace(
                        aliases=[word]
                    )
                )
            lines = [slot.filled([Run(word, id + word)]) for id, slot in slots.items()]
            texts += [joined(lines, "\n")] if rng.random() < 0.7 else lines
        return Reading("namesakes", rows, texts)

    def _row(self, id: str, name: str, description: str) -> Listed:
        return Listed(id, name, description=description[0].upper() + description[1:])
