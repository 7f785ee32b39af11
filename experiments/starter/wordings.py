"""Small tables, with texts that write their names in other ways, or write names that are alike."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from random import Random

import regex
import wordfreq
from layout import as_a_list, joined, with_signs
from listing import FRAMES, Casing, Listed, Reading
from passages import Passage, Run
from phrases import SLOT, Phrases
from registers import TRADES, Registers
from sentences import Slot

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.kb.keys import initials_of
from spacy_he2eel.learning.typos import with_typos

_Mention = Callable[[], list[Run]]
_OTHER_ENGLISH = [
    *((r"(?<=[hnlc])e(?=[mstr]\w)", "ae"), (r"^e(?=[dst])", "oe"), (r"(?<=rrh|f)e(?=[at])", "oe")),
    *((r"or\b", "our"), (r"iz(?=[ae])", "is"), (r"(?<=[bt])er\b", "re"), (r"f(?=[aiu])", "ph")),
]
_TEXTS_A_TABLE = 12


class Wordings(Phrases):
    """`slots` has sentences about a person, a place, a company, an institution and a term."""

    def __init__(
        self, registers: Registers, slots: Mapping[str, Sequence[Slot]], rng: Random
    ) -> None:
        super().__init__(registers, rng)
        self._slots = slots
        self._ordinary = [
            w for w in wordfreq.top_n_list("en", 12_000)[100:] if regex.fullmatch("[a-z]{2,9}", w)
        ]
        self._with_ordinary = [
            s for kind in ("person", "term") for s in slots[kind] if len(s.rest) < 110
        ]

    def people(self) -> Reading:
        """Initials, the surname first, titles, and a stranger who shares a name with a row."""
        rng, inverts = self._rng, self._rng.random() < 0.25
        names = [
            name.split() for name in self._names("person", r"(\p{Lu}\p{Ll}+ ){1,2}\p{Lu}\p{Ll}+")
        ]
        rows = self._rows(
            [f"{n[-1]}, {' '.join(n[:-1])}" if inverts else " ".join(n) for n in names], "person"
        )

        def someone() -> tuple[list[str], str]:
            place, other = rng.randrange(len(rows)), self._name("person").split()
            if rng.random() < 0.7:
                return names[place], rows[place].id
            shared = [[names[place][0], self._invented()], [other[0], names[place][-1]]]
            return rng.choice([shared[0], *shared]), NIL

        def written() -> list[Run]:
            (*given, surname), id = someone()
            initials = rng.choice([" ", " ", ""]).join(f"{name[0]}." for name in given)
            forms = [
                f"{' '.join(given)} {surname}",
                f"{given[0]} {surname}",
                f"{initials} {surname}",
            ]
            is_clear = id != NIL or not any(
                n[-1] == surname and n[0][0] == given[0][0] for n in names
            )
            return [Run(rng.choice(forms[: 2 + is_clear] + forms[2:] * is_clear), id)]

        def inverted() -> list[Run]:
            (*given, surname), id = someone()
            return [Run(f"{surname}, {' '.join(given)}", id)]

        def story() -> Passage:
            name, id = someone()
            title, short = rng.choice(FRAMES["titles"]), rng.choice([name[-1], name[-1], name[0]])
            later = [Run(title * (short == name[-1])), Run(short, id)]
            mentions = [[Run(" ".join(name), id)], *[later] * rng.choice([1, 1, 2])]
            return joined([self._sentence("person", m) for m in mentions], rng.choice("   \n"))

        texts = [*self._texts("person", written, 5), *(story() for _ in range(6))]
        lists = [self._list("person", rng.choice([inverted, inverted, written])) for _ in range(2)]
        return Reading("wordings", rows, texts + lists)

    def places(self) -> Reading:
        """A word that many names share is cut short, in the text or in the table."""
        rng, said = self._rng, dict[str, list[str]]()
        for name in self._names("place", r"\p{Lu}\p{Ll}+"):
            word, short = rng.choice(FRAMES["cut_short"])
            forms = [f"{word} {name}", f"{short}. {name}", f"{short}. {name}", f"{short} {name}"]
            forms = forms if rng.random() < 0.6 else [name]
            said[forms[rng.random() < 0.15 and len(forms) > 1]] = forms
        others = [f"{rng.choice(FRAMES['cut_short'])[1]}. {self._invented()}" for _ in range(4)]
        return self._reading("place", said, others)

    def species(self, names: Sequence[str]) -> Reading:
        """A genus is written as its initial."""
        rng, drawn = self._rng, self._rng.sample(names, self._size() + 4)
        said = {name: [name, *[regex.sub(r"(?<=^.)\w+", ".", name)] * 3] for name in drawn[4:]}
        for name in rng.sample(list(said), len(said) // 4):
            sibling = f"{name.split()[0]} {rng.choice(names).split()[1]}"
            said[sibling] = [sibling]
        return self._reading(
            "term", said, [f"{rng.choice(drawn)[0]}. {n.split()[1]}" for n in drawn[:4]]
        )

    def terms(self, terms: Sequence[str]) -> Reading:
        """In the other English, misspelt, and in the plural."""
        return self._reading("term", self._spellings(self._rng.sample(terms, self._size() + 4)), [])

    def reports(self, rows: Sequence[Listed], n_texts: int) -> Reading:
        """A large table of one field, whose terms the texts use again and again."""
        casings: list[Casing] = [str, str.capitalize, str.title]
        rng, casing = self._rng, self._rng.choice(casings)
        plain = [row for row in rows if regex.fullmatch(r"[a-z]{5,}( [a-z]{3,}){0,2}", row.name)]
        plain += [row for row in plain if " " not in row.name] * 3

        def report() -> Passage:
            drawn = {row.name: row.id for row in rng.sample(plain, rng.choice([2, 3, 5]))}
            said = self._spellings(list(drawn), str)

            def mention() -> list[Run]:
                name = rng.choice(list(drawn))
                return [Run(rng.choice([name, name, *said[name]]), drawn[name])]

            frames = rng.sample(FRAMES["reports"], rng.choice([2, 4, 6]))
            return joined([_capitalised(self._filled(frame, any=mention)) for frame in frames])

        table = [
            row._replace(name=casing(row.name), aliases=list(map(casing, row.aliases)))
            for row in rows
        ]
        return Reading("reports", table, [report() for _ in range(n_texts)])

    def _spellings(
        self, terms: Sequence[str], casing: Casing | None = None
    ) -> dict[str, list[str]]:
        """By each term as a table has it, the ways in which a text may write it."""
        rng, said = self._rng, dict[str, list[str]]()
        casings: list[Casing] = [str, str.capitalize, str.capitalize, str.title]
        casing = casing or rng.choice(casings)
        for term in terms:
            options = [(old, new) for old, new in _OTHER_ENGLISH if regex.search(old, term)]
            respelt = [regex.sub(*option, term, count=1) for option in options]
            misspelt = " ".join(with_typos(words := term.split(), [range(len(words))], rng))
            plural = regex.sub("s?$", "s", term, count=1)
            said[casing(term)] = [term, term, misspelt, *respelt, *respelt, plural]
        return said

    def firms(self) -> Reading:
        """Spaces come and go. A row's own name is not the longer one of its subsidiary."""
        rng, said = self._rng, dict[str, list[str]]()
        for name in self._names("company", r"\p{Lu}\p{L}+( \p{Lu}\p{L}+){0,2}"):
            first, _, rest = name.partition(" ")
            cut = rng.randint(2, max(len(first) - 3, 2))
            parted = f"{first[:cut]}{rng.choice(' -')}{first[cut:].capitalize()} {rest}".strip()
            run_on = [
                name.replace(" ", "", 1),
                name.replace(" ", "").lower(),
                name.replace(" ", "-"),
            ]
            said[name] = [name, name, name.lower(), rng.choice([parted, *run_on * bool(rest)])]
            if rng.random() < 0.25:
                longer = f"{name} {rng.choice(TRADES)}"
                said[longer] = [longer]
        others = [self._lookalike(name) for name in said if " " not in name]
        return self._reading("company", said, [*others[:3], self._invented()])

    def institutions(self) -> Reading:
        """Their words change places, and their initials follow their full names."""
        rng, said = self._rng, dict[str, list[str]]()
        for town in self._names("place", r"\p{Lu}\p{Ll}+")[::2]:
            kind = rng.choice(
                ["University", "University", "University", "College", "Museum", "Bank"]
            )
            forms = rng.sample([f"{kind} of {town}", f"{town} {kind}"], 2)
            said[forms[0]] = [*forms, forms[1]]
        long = self._names("institution", r"(\p{Lu}\p{Ll}+ (of |for |and )?){2,3}\p{Lu}\p{Ll}+")
        said |= {name: [name] for name in long[2:]}
        reading = self._reading("institution", said, [f"{self._invented()} University"], 6)

        def story() -> Passage:
            name = rng.choice(long)
            full, short = (
                Run(t, name if name in said else NIL) for t in (name, initials_of(name).upper())
            )
            first = [full, Run(" ("), short, Run(")")] if rng.random() < 0.5 else [full]
            return joined([self._sentence("institution", mention) for mention in (first, [short])])

        return reading._replace(passages=[*reading.passages, *(story() for _ in range(5))])

    def products(self) -> Reading:
        """Named by an ordinary word, a letter or a version, and beside others that start alike."""
        rng, said, others = self._rng, dict[str, list[str]](), list[str]()
        plain = [
            s.filled([Run(s.link.text, NIL * s.link.is_name)])
            for s in rng.sample(self._with_ordinary, 7)
        ]
        used = [
            w
            for p in plain
            for w in regex.findall(r"(?<= )[a-z]{2,8}\b", p.text)
            if w in self._ordinary
        ]
        words = [*rng.sample(used, min(len(used), 12)), *rng.sample(self._ordinary, 2)]
        for word in (*words, *rng.sample("bdefjkqstvxz", 2)):
            said[word.title()] = [word.title()]
        for _ in range(rng.randint(2, 6)):
            start = rng.choice([*FRAMES["name_starts"], self._invented()[:4]])
            name, other = (
                start + "".join(rng.sample("BCDGLMNPRSTVX", rng.choice([2, 3]))) for _ in range(2)
            )
            said[name] = [name, name.lower()]
            others += [other, other.lower(), other.lower()] * (other != name)
        product = self._invented()
        versions = sorted({f"{rng.randint(1, 12)}.{rng.randint(1, 24)}" for _ in range(3)})
        said |= {name: [name] for name in (product, *(f"{product} {v}" for v in versions))}
        reading = self._reading("thing", said, others, 9)

        def versioned() -> list[Run]:
            listed = rng.choice(versions)
            other = rng.choice(
                [".".join(listed.replace(".", "")), f"{listed}.{rng.randint(0, 9)}1", f"1{listed}"]
            )
            if other in versions or rng.random() < 0.4:
                return [Run(name := f"{product} {listed}", name)]
            return [Run(product, product), Run(f" {other}")]

        return reading._replace(
            kind="words", passages=[*reading.passages, *plain, *self._texts("thing", versioned, 2)]
        )

    def _reading(
        self,
        kind: str,
        said: Mapping[str, Sequence[str]],
        others: Sequence[str],
        count: int = _TEXTS_A_TABLE,
    ) -> Reading:
        """`said` has the ways to write each row's name, and `others` are names of no row."""
        rng, names = self._rng, list(said)

        def mention() -> list[Run]:
            if others and rng.random() < 0.15:
                return [Run(rng.choice(others), NIL)]
            return [Run(rng.choice(said[name := rng.choice(names)]), name)]

        lists = [self._list(kind, mention) for _ in range(count // 4)]
        return Reading(
            "wordings",
            self._rows(names, kind),
            self._texts(kind, mention, count - len(lists)) + lists,
        )

    def _rows(self, names: Sequence[str], kind: str) -> list[Listed]:
        rng, describes = self._rng, self._rng.random() < 0.7
        kinds = FRAMES["descriptions"][kind]
        described = (rng.choice(kinds).format(rng.choice(self._registers.regions)) for _ in names)
        return [
            Listed(n, n, description=d * describes) for n, d in zip(names, described, strict=True)
        ]

    def _texts(self, kind: str, mention: _Mention, count: int) -> list[Passage]:
        rng, frames = self._rng, FRAMES["about"][kind]
        texts = [
            self._filled(rng.choice(frames), any=mention)
            if rng.random() < 0.45 or kind not in self._slots
            else rng.choice(self._slots[kind]).filled(mention())
            for _ in range(count)
        ]
        return [with_signs(text, rng, 0.8) if rng.random() < 0.15 else text for text in texts]

    def _sentence(self, kind: str, mention: list[Run]) -> Passage:
        if self._rng.random() < 0.6:
            return self._rng.choice(self._slots[kind]).filled(mention)
        frames = [frame for frame in FRAMES["about"][kind] if len(SLOT.findall(frame)) == 1]
        return self._filled(self._rng.choice(frames), any=partial(list, mention))

    def _list(self, kind: str, mention: _Mention) -> Passage:
        items = {tuple(mention()): None for _ in range(self._rng.randint(2, 5))}
        return as_a_list(list(items), self._rng.choice(["", *FRAMES["headings"][kind]]), self._rng)

    def _size(self) -> int:
        return self._rng.choice([3, 5, 8, 15, 30])

    def _names(self, kind: str, pattern: str) -> list[str]:
        names, size = dict[str, None](), self._size()
        while len(names) < size:
            if regex.fullmatch(pattern, name := self._name(kind)):
                names[name] = None
        return list(names)


def _capitalised(sentence: Passage) -> Passage:
    first, *rest = (run for run in sentence.runs if run.text)
    return sentence._replace(
        runs=[first._replace(text=first.text[0].upper() + first.text[1:]), *rest]
    )
