"""A stock exchange's list, whose firms share founders and trades, and traders' names for them."""

from collections import Counter
from collections.abc import Iterator
from random import Random

import regex
from listing import FRAMES, Listed, Reading
from passages import Run
from phrases import Phrases
from registers import LEGAL_FORMS, TRADES, Registers

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, commonness

_LEAST_CLIPPED = 9


def exchange_readings(registers: Registers, rng: Random) -> Iterator[Reading]:
    exchanges = Exchanges(registers, rng)
    yield from (exchanges.reading(size, 260) for size in (2_500, 1_500, 1_500, 800, 400))
    yield from (exchanges.reading(rng.choice([8, 30, 100]), 14) for _ in range(30))


class Exchanges(Phrases):
    def __init__(self, registers: Registers, rng: Random) -> None:
        super().__init__(registers, rng)
        said = " ".join(row.description for row in registers.by_kind["company"])
        nouns = regex.findall(r"\b([a-z]{4,}) (?:company|manufacturer|producer|retailer)\b", said)
        trades = {noun.title() for noun, n in Counter(nouns).items() if n > 1}
        self._trades = sorted({*trades, *TRADES, *FRAMES["other_trades"]})

    def reading(self, size: int, n_texts: int) -> Reading:
        """A trade alone is no firm, and a clipped one tells a firm from its sisters."""
        rng, firms = self._rng, self._firms(size)
        style, legal = self._registers.style(), rng.sample(LEGAL_FORMS, rng.choice([1, 1, 6]))
        rows = [self._row(words, style, legal) for words in firms]
        starts = Counter(words[:n] for words in firms for n in range(1, len(words) + 1))

        def firm() -> list[Run]:
            words, draw = rng.choice(firms), rng.random()
            if draw < 0.15:  # A sister that is not listed.
                other = (words[0], rng.choice(self._trades))
                if not starts[other]:
                    return [Run(" ".join(other), NIL)]
            said = words
            if draw < 0.75:
                said = next(
                    (words[:n] for n in (rng.choice([1, 2]), 2) if starts[words[:n]] == 1), words
                )
            if len(said) > 1 and len(said[-1]) >= _LEAST_CLIPPED and rng.random() < 0.6:
                plural = "s" * (said[-1].endswith("s") and rng.random() < 0.2)
                said = (*said[:-1], said[-1][: rng.choice([4, 4, 5, 6])] + plural)
            elif said == words and draw > 0.9:
                said = (*said, rng.choice(LEGAL_FORMS[:8]))
            return [Run(" ".join(said), " ".join(words))]

        def trade() -> list[Run]:
            word = rng.choice(rng.choice(firms)[1:])
            return [Run(rng.choice([word, word, word.lower()]), NIL * (rng.random() < 0.5))]

        frames = [
            *FRAMES["about_firms"],
            *FRAMES["about_trades"],
            *["{firm}"] * 14,
            *["{trade}"] * 8,
        ]
        texts = [self._filled(rng.choice(frames), firm=firm, trade=trade) for _ in range(n_texts)]
        return Reading("exchanges", rows, texts)

    def _firms(self, size: int) -> list[tuple[str, ...]]:
        """Their names' words, with no legal form."""
        rng, firms = self._rng, dict[tuple[str, ...], None]()
        while len(firms) < size:
            real = self._name(rng.choice(["company", "person", "place"])).split()[0]
            is_a_name = real.isalpha() and len(real) > 2 and commonness(real, ENGLISH) < 0.5
            founder = real if is_a_name and real not in self._trades else self._invented()
            for _ in range(rng.choice([1, 1, 1, 1, 2, 3, 6])):
                firms[founder, *rng.sample(self._trades, rng.choice([1, 1, 1, 2, 2, 3]))] = None
        return list(firms)

    def _row(self, words: tuple[str, ...], style: dict[str, bool], legal: list[str]) -> Listed:
        rng = self._rng
        name = " ".join([*words, *[rng.choice(legal)] * style["legal"]])
        parts = [word[: rng.choice([3, 4, 7])] for word in words[:2]]
        ticker = "".join(rng.choice([parts, parts, [word[0] for word in name.split()]]))[:10]
        aliases = [ticker.upper()] * (style["tickers"] and len(ticker) > 2)
        return Listed(" ".join(words), name.upper() if style["upper"] else name, aliases)
