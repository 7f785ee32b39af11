"""Tables of places, organisations and people, drawn from Wikipedia and written as registers are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random

import regex
import srsly
from anyascii import anyascii
from encyclopedia import Encyclopedia, Row
from listing import FRAMES, UNKNOWN, Listed, Reading
from passages import Passage, Run

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.wiki.wiki_site import split_qualifier

_KINDS = {
    "place": "city town village county state province country municipality borough district "
    "capital township commune suburb community republic prefecture",
    "company": "company corporation manufacturer bank airline conglomerate retailer firm automaker",
    "institution": "university college institute hospital agency laboratory academy school "
    "organization organisation foundation society museum",
    "person": "politician footballer player actor actress singer writer author musician director "
    "cricketer businessman journalist poet composer athlete driver painter scientist coach",
}
_KIND_OF_WORD = {word: kind for kind, words in _KINDS.items() for word in words.split()}
_NEWS_KINDS = {"LOC": "place", "ORG": "company", "PER": "person"}
_HEAD = regex.compile(r" (?:in|of|and|that|which|who|located|based|from|on|for|by|with|at) |[,(]")
_CAPITALISED = regex.compile(r"\b\p{Lu}\p{Ll}{2,}\b")
# These only make the training tables. The model knows no list of them.
LEGAL_FORMS = [
    "Ltd",
    "Limited",
    "Inc",
    "Inc.",
    "Corp",
    "Corporation",
    "Co",
    "plc",
    "AG",
    "SA",
    "GmbH",
    "Co., Ltd.",
    "NV",
    "LLC",
]
TRADES = [
    "Holdings",
    "Group",
    "Industries",
    "Motors",
    "Energy",
    "Foods",
    "Financial Services",
    "Technologies",
    "International",
    "Pharmaceuticals",
    "Steel",
    "Systems",
    "Enterprises",
    "Power",
    "Chemicals",
    "Capital",
    "Textiles",
]
_LEGAL_TAIL = regex.compile(
    r",? (?:Inc|Corp|Co|Ltd|Plc|AG|SA|NV|Limited|Corporation|Company)\.?$", regex.I
)


class Registers:
    def __init__(self, encyclopedia: Encyclopedia, news: Path, rng: Random) -> None:
        self.rows, self._rng = encyclopedia.rows, rng
        self.kinds, self.nouns = dict[str, str](), dict[str, str]()
        for row in encyclopedia.described:
            head = _HEAD.split(row.description, maxsplit=1)[0].split()[-1:]
            if head and head[0] in _KIND_OF_WORD and len(row.name) < 60:
                self.kinds[row.id], self.nouns[row.id] = _KIND_OF_WORD[head[0]], head[0]
        tails = Counter(row.name.partition(", ")[2] for row in self.rows.values())
        self.regions = sorted(
            name
            for name, n in tails.items()
            if n > 25 and regex.fullmatch(r"\p{Lu}\p{Ll}+( \p{Lu}\p{Ll}+)?", name)
        )
        regions = set(self.regions)
        for row in self.rows.values():
            town, _, region = row.name.partition(", ")
            if row.name in regions or (
                region in regions and len(town.split()) < 3 and not row.description
            ):
                self.kinds.setdefault(row.id, "place")
        self.news_labels: dict[Run, str] = {}
        for story in srsly.read_jsonl(news):
            for span in story["spans"]:
                run = Run(story["text"][span["start"] : span["end"]], span["kb_id"])
                self.news_labels[run] = span.get("label", "")
        for run, label in self.news_labels.items():
            name = self.rows[run.kb_id].name if run.kb_id in self.rows else ""
            is_team = regex.search(r"team|F\.?C|club", name)
            if (
                name
                and label in ("LOC", "PER")
                and not is_team
                and name.startswith(run.text if label == "LOC" else "")
            ):
                self.kinds.setdefault(run.kb_id, _NEWS_KINDS[label])
        self.by_kind: dict[str, list[Row]] = defaultdict(list)
        for id, kind in self.kinds.items():
            self.by_kind[kind].append(self.rows[id])

    def has(self, passage: Passage, *kinds: str) -> int:
        return sum(self.kinds.get(link.kb_id) in kinds for link in passage.links)

    def places(self, passages: Sequence[Passage], size: int, local_share: float = 0.3) -> Reading:
        """Many towns bear a person's name, a common word or another town's name."""
        rng, has_counts = self._rng, self._rng.random() < 0.75
        table = {row.id: self._place(row) for row in self._drawn(passages, size, 0.93, "place")}
        for region in self.regions:
            if row := self.rows.get(region.replace(" ", "_")):
                table[row.id] = self._place(row)
        text = " ".join(passage.text for passage in passages)
        names = sorted(
            {
                *_CAPITALISED.findall(text),
                *(w.title() for w in regex.findall(r"\b[a-z]{4,7}\b", text)[::25]),
            }
        )
        towns = [row.name for row in table.values() if row.name in text]
        for name in (*rng.sample(names, len(names) // 3), *towns):
            for _ in range(rng.choice([0, 1, 1, 2, 3, 8]) if size > 500 else rng.random() < 0.2):
                town = self._invented_town(name, len(table))
                if rng.random() >= 0.7:
                    town = town._replace(name=rng.choice(names), aliases=[name])
                table[town.id] = town
        bearers = defaultdict(list)
        for town in table.values():
            bearers[town.name].append(town)
        changed = [
            self._with_towns(self._known(p, table, "place"), table, bearers, local_share)
            for p in passages
        ]
        uncounted = set(self.regions if rng.random() < 0.5 else ())  # Many count only towns.
        rows = [
            row
            if has_counts and row.id.replace("_", " ") not in uncounted
            else row._replace(size=None)
            for row in table.values()
        ]
        return Reading("places", rows, changed)

    def organisations(self, passages: Sequence[Passage], size: int, kind: str) -> Reading:
        rng, style = self._rng, self.style()
        drawn = self._drawn(passages, size, rng.choice([0.5, 0.9]), kind)
        table = {row.id: self.organisation(row, style) for row in drawn}
        changed = []
        for passage in passages:
            if kind == "company":
                passage = self._with_firms(passage, table, style)
            changed.append(self._known(passage, table, kind))
        others = {link.text for p in changed for link in p.links if link.kb_id not in table}
        rows = list(table.values())
        for name in sorted(
            name for name in others if name.isupper() and len(name) < 5
        ):  # Such as "EU".
            place = rng.randrange(len(rows))
            rows[place] = rows[place]._replace(aliases=[*rows[place].aliases, name])
        if size > 100:
            rows += self.named_after_words(" ".join(p.text for p in changed), size // 12, style)
        return Reading("organisations", rows, changed)

    def named_after_words(self, text: str, count: int, style: dict[str, bool]) -> list[Listed]:
        """Firms such as "Focus Lighting", after the text's ordinary words."""
        rng, words = self._rng, sorted(set(regex.findall(r"\b[a-z]{4,10}\b", text)))
        rows = []
        for word in map(str.title, rng.sample(words, min(count, len(words)))):
            trade, other = rng.choice(TRADES), rng.choice(self.by_kind["company"]).name.split()[0]
            name = rng.choice([f"{word} {trade}", f"{word} {trade}", f"{other} {word}"])
            rows.append(self.organisation(Row(f"firm {word}", name, "", Counter()), style))
        return rows

    def people(self, passages: Sequence[Passage], size: int, *, mixed: bool) -> Reading:
        """A `mixed` register is an edition's index: people, with places and institutions."""
        rng, kinds = self._rng, ("person", "place", "institution") if mixed else ("person",)
        inverts, describes = rng.random() < 0.4, rng.random() < 0.7
        table = {}
        for row in self._drawn(passages, size, rng.choice([0.6, 0.95]), *kinds):
            name, noun = split_qualifier(row.name)[0], self.nouns.get(row.id, "")
            *given, surname = name.split()
            if self.kinds[row.id] == "place":
                name = name.partition(",")[0]
            elif inverts and given and self.kinds[row.id] == "person":
                name = f"{surname}, {' '.join(given)}"
            types = [self.kinds[row.id]] * mixed
            table[row.id] = Listed(
                row.id, name, (), types, rng.choice([noun, row.description]) * describes
            )
        return Reading(
            "people", list(table.values()), [self._known(p, table, *kinds) for p in passages]
        )

    def style(self) -> dict[str, bool]:
        chances = {"upper": 0.3, "legal": 0.85, "tickers": 0.6, "typed": 0.5, "described": 0.4}
        return {habit: self._rng.random() < chance for habit, chance in chances.items()}

    def organisation(self, row: Row, style: dict[str, bool]) -> Listed:
        rng, name = self._rng, split_qualifier(row.name)[0]
        initials = "".join(word[0] for word in name.split() if word[0].isupper())
        aliases = [initials] * (len(initials) > 2 and rng.random() < 0.5)
        if self.kinds.get(row.id) == "institution":
            aliases += [alias for alias in row.aliases if len(alias) > 14 and rng.random() < 0.2]
            where = ", ".join(_CAPITALISED.findall(row.description)[-2:])
            return Listed(row.id, name, aliases, [self.nouns[row.id]] * style["typed"], where)
        name = _LEGAL_TAIL.sub("", name)
        letters = regex.sub(r"[^A-Z]", "", anyascii(name).upper())
        ticker = rng.choice(
            [letters[:4], letters[:10], letters[:1] + letters[2:7:2], initials + "L"]
        )
        if len(name.split()) < 3 and rng.random() < 0.4:
            name += " " + rng.choice(TRADES)
        if style["legal"]:
            name += (
                " "
                + rng.choice(LEGAL_FORMS[: rng.choice([2, 14])])
                + " /DE/" * (rng.random() < 0.03)
            )
        aliases = [ticker] * (style["tickers"] and len(ticker) > 1)
        description = row.description * style["described"]
        return Listed(
            row.id,
            name.upper() if style["upper"] else name,
            aliases,
            ["company"] * style["typed"],
            description,
        )

    def _drawn(
        self, passages: Iterable[Passage], size: int, share: float, *kinds: str
    ) -> list[Row]:
        meant = dict.fromkeys(
            link.kb_id for p in passages for link in p.links if self.kinds.get(link.kb_id) in kinds
        )
        pool = [row for kind in kinds for row in self.by_kind[kind] if row.id not in meant]
        rows = [self.rows[id] for id in meant if self._rng.random() < share]
        return rows + self._rng.sample(pool, min(size, len(pool)))

    def _place(self, row: Row) -> Listed:
        rng, (title, qualifier) = self._rng, split_qualifier(row.name)
        name, _, region = title.partition(", ")
        noun = (
            "state or country"
            if name in self.regions and not region
            else self.nouns.get(row.id, "town")
        )
        where = region or qualifier.title() or ", ".join(_CAPITALISED.findall(row.description)[-2:])
        aliases = [
            a
            for a in row.aliases
            if "," not in a and len(a) < 25 and rng.random() < (0.5 if a.isupper() else 0.08)
        ]
        size = 1500 * (1 + row.aliases.total()) ** 1.4 * rng.lognormvariate(0, 1.2)
        known = None if rng.random() < 0.1 else round(size)
        return Listed(
            row.id,
            name,
            [*aliases, anyascii(name)],
            [noun],
            f"{noun} in {where}" if where else noun,
            known,
        )

    def _invented_town(self, name: str, number: int) -> Listed:
        rng, noun = self._rng, self._rng.choice(["town", "city", "village", "populated place"])
        description = f"{noun} in {rng.choice(self.regions)}"
        return Listed(
            f"town {number}",
            name,
            (),
            [noun],
            description,
            round(2500 * rng.lognormvariate(0, 1.5)),
        )

    def _with_towns(
        self,
        passage: Passage,
        table: dict[str, Listed],
        bearers: dict[str, list[Listed]],
        share: float,
    ) -> Passage:
        """Local news: a town gives way to a small namesake, whose region the text then names."""
        rng, runs, swapped = self._rng, list[Run](), dict[str, Listed]()
        is_local, home = rng.random() < share, rng.choice(self.regions)
        for run in passage.runs:
            row = table.get(run.kb_id)
            if not (row and is_local and row.name == run.text and row.name not in self.regions):
                runs.append(run)
                continue
            is_first = row.id not in swapped
            if is_first:
                other = self._invented_town(
                    rng.choice(list(bearers)) if rng.random() < 0.5 else row.name, len(table)
                )
                if rng.random() < 0.75:
                    other = other._replace(description=f"{other.types[0]} in {home}")
                table[other.id] = swapped[row.id] = other._replace(size=4 * (other.size or 0))
            town = swapped[row.id]
            runs.append(Run(town.name, town.id))
            region = town.description.partition(" in ")[2]
            if rng.random() < 0.15:
                runs.append(Run(f" {rng.choice(FRAMES['bodies'])}"))
            elif is_first and (region != home or len(swapped) == 1 or rng.random() < 0.2):
                id = region.replace(" ", "_")
                runs += [
                    Run(rng.choice([", ", ", ", ", ", " in "])),
                    Run(region, id if id in table else UNKNOWN),
                ]
        return passage._replace(runs=runs)

    def _with_firms(
        self, passage: Passage, table: dict[str, Listed], style: dict[str, bool]
    ) -> Passage:
        """A firm that Wikipedia lacks gets a row, by the name that ends in its legal form."""
        runs, firms = [], dict[str, str]()
        for link in passage.links:
            if (
                link.kb_id not in table
                and _LEGAL_TAIL.search(link.text)
                and self._rng.random() < 0.7
            ):
                row = self.organisation(Row(f"firm {link.text}", link.text, "", Counter()), style)
                table[row.id], firms[link.text.lower()] = row, row.id
        for run in passage.runs:
            meant = [
                id for name, id in firms.items() if f"{name} ".startswith(f"{run.text.lower()} ")
            ]
            is_firm = meant and self.news_labels.get(run, "ORG") == "ORG"
            runs.append(Run(run.text, meant[0]) if run.kb_id and is_firm else run)
        return passage._replace(runs=runs)

    def _known(self, passage: Passage, table: dict[str, Listed], *kinds: str) -> Passage:
        """A link to another entity is NIL, unless that may be a row under another id."""
        runs, linked = [], (table.get(link.kb_id) for link in passage.links)
        places = {row.name: row.id for row in linked if row and kinds == ("place",)}
        for run in passage.runs:
            row, label = (
                self.rows.get(run.kb_id),
                self.news_labels.get(run) if passage.is_complete else None,
            )
            town, _, region = run.text.partition(", ")
            if run.kb_id in table and self.kinds.get(run.kb_id) == "place" and region:
                id = region.replace(" ", "_")
                runs += [
                    Run(town, run.kb_id),
                    Run(", "),
                    Run(region, id if id in table else UNKNOWN),
                ]
            elif run.kb_id in table:
                runs.append(run if run.is_name else Run(run.text, UNKNOWN))
            elif (
                run.kb_id
                and label != "PER"
                and (inner := places.get(run.text.partition(" ")[0]))
                and self.kinds.get(run.kb_id) != "person"
            ):
                # To a gazetteer's user, "Boston" in "Boston Herald" may well be the place.
                name, space, rest = run.text.partition(" ")
                is_named_for_it = (
                    rest and self.kinds.get(run.kb_id) != "place" and self._rng.random() < 0.6
                )
                runs += (
                    [Run(name, inner), Run(space), Run(rest, UNKNOWN)]
                    if is_named_for_it
                    else [Run(run.text, UNKNOWN)]
                )
            elif run.kb_id and run.kb_id not in self.kinds:
                is_unsure = _NEWS_KINDS.get(label or "") in kinds or not (
                    label or (row and row.description)
                )
                # Corpora differ on whether "Boston" in "Boston Herald" is a place.
                has_place = "place" in kinds and label != "PER" and " " in run.text
                is_unsure = (
                    is_unsure and not (label == "PER" and run.kb_id == NIL) and label != "ORG"
                )
                runs.append(Run(run.text, UNKNOWN) if is_unsure or has_place else run)
            else:
                runs.append(run)
        return passage._replace(runs=runs)
