"""Address lines, read with a register in which bodies are named for towns and for subjects."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

import regex
from anyascii import anyascii
from listing import Listed, Reading
from passages import Run
from phrases import Phrases
from registers import Registers

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, commonness

_FRAMES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_SUBJECT = regex.compile(r"\b(?:[A-Z][a-z]+al )?[A-Z][a-z]+(?:logy|ics|istry|eering|icine|gery)\b")
_ACADEMIC = regex.compile("Univers|Institut|College|Hospital|Laborator")
_SHORT = {"University": "Univ.", "Institute": "Inst.", "College": "Coll.", "Technology": "Technol."}


def address_readings(registers: Registers, rng: Random) -> Iterator[Reading]:
    addresses = Addresses(registers, rng)
    yield from (addresses.reading(size, 260) for size in (8_000, 8_000, 5_000, 5_000, 2_000, 500))


class Addresses(Phrases):
    def __init__(self, registers: Registers, rng: Random) -> None:
        super().__init__(registers, rng)
        names = (row.name for row in registers.rows.values())
        subjects = Counter(subject for name in names for subject in _SUBJECT.findall(name))
        self._subjects = [subject for subject, _ in subjects.most_common(200)]
        towns = {regex.split(r",| \(", row.name)[0] for row in registers.by_kind["place"]}
        self._towns = sorted(t for t in towns if " " not in t and commonness(t, ENGLISH))

    def reading(self, size: int, n_texts: int) -> Reading:
        """A town, a country or a department is not the body that is named for it."""
        rng, countries = self._rng, self._rng.sample(self._registers.regions, 60)
        towns = {town: rng.choice(countries) for town in rng.sample(self._towns, size // 12 + 30)}
        listed, unlisted = self._bodies(size, towns)
        academic = [row for row in listed if _ACADEMIC.search(row.name)]
        seat, ids = ["", ""], {name: row.id for row in listed for name in (*row.aliases, row.name)}

        def body() -> list[Run]:
            is_listed = rng.random() < 0.85
            row = rng.choice(academic if is_listed else unlisted)
            seat[:] = row.description.split(", ")
            said = self._as_written(row)
            said = said if said in row.aliases or ids.get(said, row.id) == row.id else row.name
            return [Run(said, row.id if is_listed else NIL)]

        slots = {
            "body": body,
            "seat": lambda: [Run(seat[0], NIL)],
            "town": lambda: [Run(rng.choice(list(towns)), NIL)],
            "country": lambda: [Run(seat[1] or rng.choice(countries), NIL)],
            "code": lambda: [Run(rng.choice(_FRAMES["codes"]), NIL)],
            "subject": lambda: [Run(rng.choice(self._subjects))],
            "street": lambda: self._filled(rng.choice(_FRAMES["streets"])).runs,
            "unit": lambda: [Run(self._named("units", ""), NIL * (rng.random() < 0.3))],
        }
        texts = [self._filled(rng.choice(_FRAMES["lines"]), **slots) for _ in range(n_texts)]
        return Reading("addresses", listed, texts)

    def _bodies(self, size: int, towns: dict[str, str]) -> tuple[list[Listed], list[Listed]]:
        """Those that the register lists, and some others."""
        rng, style, seats = self._rng, self._registers.style(), list(towns)
        pool, bodies = self._registers.by_kind["institution"], dict[str, Listed]()

        def add(row: Listed, town: str) -> None:
            bodies.setdefault(row.name, row._replace(description=f"{town}, {towns[town]}"))

        for town in seats:
            for _ in range(rng.choice([1, 1, 2, 4])):
                name = self._named("named_for_towns", town)
                initials = regex.sub(r"\P{Lu}", "", name)
                other = [rng.choice(_FRAMES["named_for_towns"][:8]).format(town)]
                is_university = regex.fullmatch(rf"Univers\w+ (\w\w )?{regex.escape(town)}", name)
                aliases = rng.choice([[], [initials], other if is_university else []])
                add(Listed(name, name, aliases, ["education"] * style["typed"]), town)
        for row in rng.sample(pool, min(size, len(pool))):
            add(self._registers.organisation(row, style), rng.choice(seats))
        rows = rng.sample(list(bodies.values()), len(bodies))
        unlisted, listed = rows[: len(rows) // 12], rows[len(rows) // 12 :]
        known = {name for row in listed for name in (row.name, *row.aliases)}
        unlisted = [row for row in unlisted if row.name not in known]
        for _ in range(size // 25):
            name = self._named("named_for_subjects", "")
            listed.append(
                rng.choice(rows)._replace(id=f"unit {len(listed)}", name=name, aliases=[])
            )
        for country in sorted(set(towns.values())):
            name = self._named("named_for_towns", country)
            listed.append(rng.choice(rows)._replace(id=f"of {country}", name=name, aliases=[]))
        words = [word for row in rows for word in row.name.split()]
        for code in _FRAMES["codes"]:
            name = " ".join(rng.choice([w for w in words if w[0] == c] or [c]) for c in code)
            listed.append(Listed(f"code {len(listed)}", name, [code], (), rows[0].description))
        return listed, unlisted

    def _named(self, frames: str, town: str) -> str:
        frame: str = self._rng.choice(_FRAMES[frames])
        return frame.format(town, *self._rng.sample(self._subjects, 2))

    def _as_written(self, row: Listed) -> str:
        rng, name = self._rng, row.name
        if (draw := rng.random()) < 0.12:
            other = rng.choice([r"\1 University", r"Universität \1", r"University \1"])
            name = regex.sub(r"^University of (\w+)$", other, name)
        elif draw < 0.24:
            name = " ".join(_SHORT.get(word, word) for word in name.split())
        elif draw < 0.36 and (aliases := [alias for alias in row.aliases if len(alias) > 2]):
            name = rng.choice(aliases)
        elif draw < 0.48 and len(name.split()) > 4:
            name = regex.sub(r"^\w+ (?=\p{Lu})| (of|at|in|and) \w+$", "", name, count=1)
        return anyascii(name) if draw > 0.7 else name
