"""Headlines, chat and letters, from model-written frames that are filled from a table."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

import regex
from anyascii import anyascii
from layout import joined
from listing import FRAMES, UNKNOWN, Listed, Reading
from passages import Passage, Run
from rapidfuzz.distance import OSA
from registers import LEGAL_FORMS, Registers

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.kb.keys import initials_of

# No firm is called by one of these alone.
_TOO_COMMON = {
    *regex.findall(r"\w+", " ".join(FRAMES["about_firms"]).lower()),
    *("the", "american", "british", "national", "general", "first", "new", "united", "bank"),
    *("royal", "air", "international", "china"),
}
_SERIES = (
    [("1", "I"), ("2", "II"), ("3", "III"), ("4", "IV"), ("5", "V")],
    [("alpha", "α"), ("beta", "β"), ("delta", "δ"), ("kappa", "κ")],
    [(mark, mark) for mark in "ABCD"],
)
SPELLINGS = {
    "a": ("ä", "ae"),
    "o": ("ø", "oe"),
    "u": ("ü", "ue"),
    "l": ("ł", "l"),
    "e": ("é", "e"),
}
SLOT = regex.compile(r"\{(\w+)\}")


class Phrases:
    def __init__(self, registers: Registers, rng: Random) -> None:
        self._registers, self._rng = registers, rng

    def about_firms(self, size: int, n_texts: int) -> Reading:
        """Some firms share their first word, with each other or with one that is not listed."""
        rng, style = self._rng, self._registers.style()
        pool = self._registers.by_kind["company"]
        drawn = rng.sample(pool, min(size + 40, len(pool)))
        for row in rng.sample(drawn, len(drawn) // 5):
            first, last = row.name.split()[0], rng.choice(pool).name.partition(" (")[0].split()[-1]
            drawn.append(row._replace(id=f"{row.id} {last}", name=f"{first} {last}"))
        rng.shuffle(drawn)
        firms = [self._registers.organisation(row, style) for row in drawn]
        names = {
            firm.id: row.name.partition(" (")[0] for firm, row in zip(firms, drawn, strict=True)
        }
        listed, unlisted = firms[40:][:size], firms[:40]
        for place in (
            range(0, len(listed), 5) if style["tickers"] else ()
        ):  # It spells another's name.
            ticker = names[rng.choice(firms if size > 50 else listed).id].split()[0].upper()
            listed[place] = listed[place]._replace(aliases=[ticker])

        def firm() -> list[Run]:
            is_listed = rng.random() < 0.7
            row = rng.choice(listed if is_listed else unlisted)
            words, draw = names[row.id].replace(",", "").split(), rng.random()
            if is_listed and row.aliases and draw < 0.12:
                return [Run("$" * (draw < 0.04)), Run(row.aliases[0], row.id)]
            if draw > 0.9 and len(initials := initials_of(row.name).upper()) in (3, 4):
                return [Run(initials, row.id if is_listed else NIL)]
            if draw < 0.5:
                for length in range(rng.choice([1, 1, 2]), len(words)):
                    start = " ".join(words[:length])
                    bearers = sum(f"{names[other.id]} ".startswith(f"{start} ") for other in listed)
                    is_telling = len(start) > 3 and start.lower() not in _TOO_COMMON
                    if is_telling and words[length - 1][0].isupper() and bearers <= is_listed:
                        words = words[:length]
                        break
            elif draw > 0.8 and words[-1].rstrip(".") not in LEGAL_FORMS:
                words.append(rng.choice(LEGAL_FORMS[:10]))
            return [Run(" ".join(words), row.id if is_listed else NIL)]

        frames = FRAMES["about_firms"] * 3 + FRAMES["chat"]
        texts = [self._filled(rng.choice(frames), firm=firm, any=firm) for _ in range(n_texts)]
        plain = " ".join(run.text for text in texts for run in text.runs if not run.kb_id).lower()
        others = self._registers.named_after_words(plain, min(size // 3, 50), style)
        return Reading("phrases", [*listed, *others], texts)

    def about_towns(self, n_texts: int, bystanders: int) -> Reading:
        """A town is one of the story's region or, where nothing says, drawn by its size."""
        rng, regions = self._rng, self._rng.sample(self._registers.regions, 3 + bystanders // 20)
        country, has_counts = self._name("place"), rng.random() < 0.85
        abroad = [self._name("place") for _ in range(len(regions) // 4)]
        countries = {r: rng.choice([country, rng.choice([country, *abroad])]) for r in regions}
        codes = {region: (region[0] + region[-1]).upper() for region in regions}
        noun = rng.choice(["City", "Town", "populated place"])
        scale = rng.random() < 0.5  # Many tables count only towns.
        listed = [
            Listed(
                r, r, [codes[r]], (), f"State of {countries[r]}", scale * rng.lognormvariate(15, 1)
            )
            for r in regions
        ]

        def bearers(name: str, home: str | None, n: int) -> list[Listed]:
            where = ([home] if home else []) + rng.choices([r for r in regions if r != home], k=n)
            for region in where:
                size = rng.lognormvariate(9.5 if region == home else 8.5, 1.8)
                listed.append(
                    Listed(
                        f"town {len(listed)}",
                        name,
                        (),
                        (),
                        f"{noun} in {region}, {countries[region]}",
                        size,
                    )
                )
            return listed[len(listed) - len(where) :]

        for region in rng.sample(regions, len(regions) // 2):
            bearers(region, None, 2)
        for _ in range(bystanders):
            bearers(self._invented(), None, 1)
        near = [region for region in regions if countries[region] == country] or regions
        texts = [self._story(bearers, near, codes) for _ in range(n_texts)]
        return Reading(
            "phrases", [row if has_counts else row._replace(size=None) for row in listed], texts
        )

    def _story(
        self, bearers: Callable[..., list[Listed]], regions: list[str], codes: dict[str, str]
    ) -> Passage:
        rng, home = self._rng, self._rng.choice(regions)
        n_sentences, towns, people = rng.choice([1, 1, 2, 5, 9, 14]), list[Listed](), list[str]()
        is_local = n_sentences > 1

        def town(
            form: str = "{}", *, with_region: float = 0.25, case: Callable[[str], str] = str
        ) -> list[Run]:
            if form == "{}" and towns and rng.random() < 0.5:
                return [Run(case((row := rng.choice(towns)).name), row.id)]
            name = rng.choice(
                [self._name("place"), self._name("person").split()[-1], self._invented()]
            )
            is_named, is_home = rng.random() < with_region, is_local and rng.random() < 0.8
            rows = bearers(
                form.format(name),
                home if is_home else None,
                rng.choice([1, 1, 2, 4, 8, 16]) - is_home,
            )
            (row,) = (
                rows[:1] if is_home or is_named else rng.choices(rows, [r.size or 0 for r in rows])
            )
            towns.extend([row] * (form == "{}"))
            region = row.description.partition(" in ")[2].partition(",")[0]
            short = " ".join(f"{word[: rng.choice([3, 4, 5])]}." for word in region.split())
            forms = [
                region,
                region,
                codes[region],
                *[short] * (" " not in region and len(region) > 6),
            ]
            tail = [Run(", "), Run(rng.choice(forms), region)] * is_named
            return [Run(case(row.name), row.id), *tail]

        def someone() -> list[Run]:
            people.append(name := self._name("person"))
            bearers(name.split()[-1], rng.choice([home, None, None]), rng.choice([0, 1, 3]))
            return [Run(name, NIL)]

        def surname() -> list[Run]:
            introduced = [] if people else [*someone(), Run(" was there. ")]
            return [*introduced, Run(rng.choice(people).split()[-1], NIL)]

        slots = {
            "town": town,
            "inside": partial(town, with_region=0),
            "county": partial(town, "{} County", with_region=0),
            "dateline": partial(town, case=str.upper),
            "home": lambda: [Run(home, home)],
            "body": lambda: [Run(rng.choice(FRAMES["bodies"]))],
            "someone": someone,
            "surname": surname,
        }
        frames = rng.sample(FRAMES["about_towns"], n_sentences)
        return joined([self._filled(frame, **slots) for frame in frames])

    def letters(self, size: int, n_texts: int, language: str, filler: Sequence[str]) -> Reading:
        """An edition's index. The titles of its works are words from the `filler` text."""
        rng, words = self._rng, regex.findall(r"\p{L}+", " ".join(filler))
        listed, famous = {}, list[str]()
        for kind, share in (("who", 0.5), ("where", 0.2), ("work", 0.3)):
            for _ in range(int(size * share)):
                start, born = rng.randrange(len(words)), rng.randint(1800, 1900)
                title = " ".join(words[start : start + rng.choice([1, 2, 2, 3, 4])])
                name = {
                    "who": self._name("person"),
                    "where": self._name("place"),
                    "work": title[0].upper() + title[1:],
                }[kind]
                about = {
                    "who": f"{born}-{born + 60}",
                    "where": self._name("place"),
                    "work": rng.choice([self._name("person"), *rng.choices(famous or [""])]),
                }[kind]
                famous += [name] * (len(famous) < 40)
                listed[name] = Listed(name, name, (), [kind], about)
        bearers = Counter(word for name in listed for word in set(name.split()))

        def one(kind: str) -> list[Run]:
            row = rng.choice(
                [row for row in rng.sample(list(listed.values()), 60) if kind in row.types]
            )
            if kind == "who" and rng.random() < 0.3:
                row = listed[rng.choice(famous)]
            short = row.name.split()[rng.choice([-1, -1, -1, 0])]
            if kind == "who" and rng.random() < 0.2:
                return [
                    Run(name := self._name("person").split()[-1], UNKNOWN if bearers[name] else NIL)
                ]
            if kind == "who" and rng.random() < 0.7 and len(short) > 3:
                return [Run(short, row.id)]
            return [Run(row.name, row.id)]

        texts, slots = [], {kind: partial(one, kind) for kind in ("who", "where", "work")}
        for _ in range(n_texts):
            parts = [self._filled(frame, **slots) for frame in rng.sample(FRAMES[language], 3)]
            parts += [Passage([Run(text)], True) for text in rng.sample(filler, 2)]
            texts.append(joined(rng.sample(parts, len(parts))))
        return Reading("letters", list(listed.values()), texts)

    def spellings(self, n_texts: int) -> Reading:
        """A tiny table of invented things: a series, names with accents, and names with signs."""
        rng, said = self._rng, dict[Listed, list[str]]()
        kind = rng.choice(["", "Product", "Protein", "Village", "Software library", "Vehicle"])

        def add(name: str, *variants: str) -> None:
            said[Listed(f"thing {len(said)}", name, description=kind)] = [
                name,
                *variants,
                *variants,
            ]

        stem = self._invented()
        for mark, other in rng.choice(_SERIES):
            add(f"{stem} {mark}", f"{stem}{rng.choice(' -')}{other}")
        for _ in range(rng.randint(0, 3)):
            name, (plain, (accented, spelt)) = (
                self._invented(),
                rng.choice(list(SPELLINGS.items())),
            )
            add(name.replace(plain, accented), name.replace(plain, spelt), name)
        for _ in range(rng.randint(0, 2)):
            add(f"{stem} {rng.choice(['Falcon', 'Ferry', 'Wagon', 'Pony', 'Comet', 'Lily'])}")
        letter = rng.choice("BDFJKRZ")
        for sign in ("", "++", "#") if rng.random() < 0.3 else ():
            add(letter + sign)
        listed = [row for row in said if rng.random() < 0.85] or list(said)

        def thing() -> list[Run]:
            row = rng.choice(list(said))
            return [Run(rng.choice(said[row]), row.id if row in listed else NIL)]

        def plural() -> list[Run]:
            ((name, id),) = thing()
            is_noun = regex.search(r"[a-z]{3}$", name) and " " in name
            return [Run(regex.sub(r"y$", "ie", name) + "s" if is_noun else name, id)]

        frames = FRAMES["about_things"]
        texts = [self._filled(rng.choice(frames), any=thing, plural=plural) for _ in range(n_texts)]
        return Reading("phrases", listed, texts)

    def _invented(self) -> str:
        head, tail = (regex.sub(r"\P{L}", "", self._name("place")) for _ in range(2))
        return anyascii(head[:4] + tail[-4:]).title()

    def _lookalike(self, name: str) -> str:
        """Another name that starts so, and is more than a slip of the pen away."""
        rng = self._rng
        while True:
            start = rng.randint(3, max(len(name) - 2, 3))
            other = name[:start] + self._invented().lower()[-rng.choice([2, 3, 4]) :]
            if OSA.distance(name, other) > 1:
                return other

    def _name(self, kind: str) -> str:
        return regex.split(r",| \(", self._rng.choice(self._registers.by_kind[kind]).name)[0]

    def _filled(self, frame: str, **slots: object) -> Passage:
        rng, runs = self._rng, list[Run]()
        for place, part in enumerate(SLOT.split(frame)):
            if place % 2 == 0:
                runs.append(Run(part))
            elif callable(fill := slots.get(part)):
                runs += fill()
            elif part in ("place", "person"):
                runs.append(Run(self._name(part), NIL))
            else:
                runs.append(Run(str(rng.randint(10, 99999))))
        if frame[0].islower():
            runs = [Run(run.text.lower(), run.kb_id) for run in runs]
        elif not frame.endswith(".") and "firm" in slots and rng.random() < 0.15:
            runs = [run if run.kb_id else Run(run.text.title()) for run in runs]
        return Passage(runs, is_complete=True)
