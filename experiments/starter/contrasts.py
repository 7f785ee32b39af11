"""Tiny tables in which one cue tells two rows apart. Real text seldom has such pairs."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import regex
from encyclopedia import Row
from listing import FRAMES, Listed, Reading
from passages import Passage, Run
from phrases import SLOT, SPELLINGS, Phrases
from registers import LEGAL_FORMS, TRADES

from spacy_he2eel.episode.entities import NIL

THING = regex.compile(r"(?<=\b(?:[Tt]he|[Aa]) )[a-z]{4,12}\b")


class Contrasts(Phrases):
    def firms(self, n_texts: int) -> Reading:
        """One's ticker spells another's name, and unlisted firms have names like listed ones."""
        rng, style = self._rng, self._registers.style() | {"tickers": True}
        stems = list(dict.fromkeys(self._invented() for _ in range(rng.choice([3, 5, 9]))))
        trades = {stem: rng.choice(TRADES) for stem in stems}
        listed = []
        for stem, trade in trades.items():
            row = self._registers.organisation(Row(stem, stem, "", Counter()), style)
            name = f"{stem} {trade} {rng.choice(LEGAL_FORMS)}"
            name = name.upper() if style["upper"] and rng.random() < 0.7 else name
            listed.append(row._replace(name=name))
            if rng.random() < 0.4:
                other = (
                    f"{rng.choice([stem[:3], 'Al'])}{self._invented().lower()} {rng.choice(TRADES)}"
                )
                listed.append(row._replace(id=other, name=f"{other} Inc", aliases=[stem.upper()]))

        def firm() -> list[Run]:
            row, draw = rng.choice(listed), rng.random()
            if draw < 0.12 and row.aliases:
                return [Run(row.aliases[0], row.id)]
            stem = rng.choice(stems)
            if draw < 0.5:
                return [Run(stem, stem)]
            if draw < 0.74:
                forms = ["", "", "Limited", "Company", *LEGAL_FORMS]
                return [Run(f"{stem} {trades[stem]} {rng.choice(forms)}".strip(), stem)]
            if draw < 0.87:
                return [Run(f"{self._lookalike(stem)} {trades[stem]}", NIL)]
            trade = rng.choice(FRAMES["other_trades"])
            return [Run(f"{stem} {trade} {rng.choice(LEGAL_FORMS[:6])}", NIL)]

        frames = FRAMES["about_firms"]
        texts = [self._filled(rng.choice(frames), firm=firm) for _ in range(n_texts)]
        return Reading("contrasts", listed, texts)

    def ordinary_words(self, sentences: Sequence[str]) -> Reading:
        """A firm or a town is named after a thing that the sentences speak of."""
        rng, texts = self._rng, [Passage([Run(text)], is_complete=False) for text in sentences]
        pool = [
            row
            for kind in ("company", "place")
            for row in rng.sample(self._registers.by_kind[kind], 4)
        ]
        describes, listed = rng.random() < 0.8, []
        for row in rng.sample(pool, rng.choice([1, 3, 6, 8])):
            listed.append(Listed(row.id, row.name, description=row.description * describes))
        things = (word for text in sentences for word in rng.choices(THING.findall(text), k=2))
        for word in dict.fromkeys(map(str.title, things)):
            listed.append(Listed(word, word, description=rng.choice(pool).description * describes))
            if rng.random() < 0.25:
                texts.append(
                    self._filled(
                        rng.choice(FRAMES["about_firms"]), firm=partial(list, [Run(word, word)])
                    )
                )
        return Reading("contrasts", listed, texts)

    def surnames(self, n_texts: int) -> Reading:
        """A town's name is no town once the text has brought in a person of that name."""
        rng, regions = self._rng, self._registers.regions
        people = [self._name("person") for _ in range(rng.choice([2, 3, 6]))]
        kind, is_counted = rng.choice(["Town in {}", "City in {}", ""]), rng.random() < 0.7
        towns = [
            Listed(
                name, name, (), (), kind.format(rng.choice(regions)), size if is_counted else None
            )
            for name in dict.fromkeys(person.split()[-1] for person in people)
            for size in [rng.lognormvariate(9.5, 2)]
        ]

        def text() -> Passage:
            person, title = rng.choice(people), rng.choice(FRAMES["titles"])
            surname, is_introduced = person.split()[-1], rng.random() < 0.65
            others = [town.name for town in towns if town.name != surname] or [self._invented()]
            slots = {
                "someone": lambda: [Run(title), Run(person, NIL)],
                "town": lambda: [Run(name := rng.choice(others), name if len(towns) > 1 else NIL)],
                "either": lambda: [Run(surname, NIL if is_introduced else surname)],
            }
            opening = "someone" if is_introduced else "town"
            openings = [
                f for f in FRAMES["about_towns"] if set(SLOT.findall(f)) <= {opening, "town"}
            ]
            first = rng.choice([frame for frame in openings if f"{{{opening}}}" in frame])
            return self._filled(f"{first} {rng.choice(FRAMES['of_either'])}", **slots)

        return Reading("surnames", towns, [text() for _ in range(n_texts)])

    def accents(self, n_texts: int) -> Reading:
        """Names as a keyboard without their letters writes them."""
        rng, said = self._rng, dict[str, list[str]]()
        for name in (self._invented() for _ in range(rng.choice([2, 4, 8]))):
            accented = spelt = name
            for plain in rng.sample(list(SPELLINGS), 3):
                letter, digraph = SPELLINGS[plain]
                accented = accented.replace(plain, letter).replace(plain.upper(), letter.upper())
                spelt = spelt.replace(plain, digraph)
            said[accented] = [accented, name, spelt]
        kind = rng.choice(["", "Town", "Village", "Painter"])

        def one() -> list[Run]:
            if rng.random() < 0.2:
                return [Run(self._invented(), NIL)]
            name = rng.choice(list(said))
            return [Run(rng.choice(said[name]), name)]

        frames = [f for f in FRAMES["about_towns"] if "{town}" in f and "{some" not in f]
        texts = [self._filled(rng.choice(frames), town=one) for _ in range(n_texts)]
        return Reading("contrasts", [Listed(n, n, description=kind) for n in said], texts)

    def towns(self, n_texts: int) -> Reading:
        """The region after a town's name says which it is. Without one, the largest is meant."""
        rng, country = self._rng, self._name("place")
        regions = rng.sample(self._registers.regions, rng.choice([2, 3, 5]))
        codes = {region: (region[0] + region[-1]).upper() for region in regions}
        listed = [
            Listed(r, r, [codes[r]], (), f"Region of {country}", rng.lognormvariate(15, 1))
            for r in regions
        ]
        bearers: dict[str, dict[str, Listed]] = {}
        for _ in range(rng.choice([1, 1, 2, 4])):
            name = self._invented() + rng.choice(["", "", " Falls", " Park", " Heights"])
            bearers[name] = {
                r: Listed(
                    f"{name} {r}",
                    name,
                    (),
                    (),
                    f"Town in {r}, {country}",
                    rng.lognormvariate(10, 2.5),
                )
                for r in rng.sample(regions, rng.randint(2, len(regions)))
            }

        def town(*, with_region: bool) -> list[Run]:
            rows = rng.choice(list(bearers.values()))
            if not with_region:
                row = max(rows.values(), key=lambda row: row.size or 0)
                return [Run(row.name, row.id)]
            region, row = rng.choice(list(rows.items()))
            said = rng.choice([region, region, codes[region]])
            return [Run(row.name, row.id), Run(", "), Run(said, region)]

        frames = [f for f in FRAMES["about_towns"] if "{town}" in f and "{some" not in f]
        frames += [f for f in frames if f.count("{town}") > 1] * 2
        texts = [
            self._filled(rng.choice(frames), town=partial(town, with_region=rng.random() < 0.75))
            for _ in range(n_texts)
        ]
        return Reading(
            "contrasts", listed + [r for rows in bearers.values() for r in rows.values()], texts
        )
