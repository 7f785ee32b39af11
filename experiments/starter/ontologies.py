"""Tables of terms: CRAFT's six over one text, restyled as other thesauri are, and two indexes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

import regex
from listing import FRAMES, UNKNOWN, Listed, Reading, read_rows, up_to
from passages import Passage, Run, read_news

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.tables.entities import read_entity_table
from spacy_he2eel.kb.keys import plain_words, term_of

ONTOLOGIES = ("uberon", "cl", "so", "go-bp", "go-cc", "chebi")
_MERGED = ("uberon", "cl", "chebi", "go-bp")
_MAX_ROWS, _WORDS_A_TABLE, _REPLACED, _COMMON = 12_000, 6_000, 0.5, 6
_GLOSSARIES = 16
_WORD = regex.compile(r"[\p{L}\p{N}]+")


def _sentence_case(name: str) -> str:
    return name[:1].upper() + name[1:]


def _title_case(name: str) -> str:
    return " ".join(w if w in ("of", "and", "the") else _sentence_case(w) for w in name.split())


def ontology_readings(
    folder: Path, rng: Random, n_words: int = _WORDS_A_TABLE
) -> Iterator[Reading]:
    tables = {name: read_rows(folder / f"craft-{name}") for name in ONTOLOGIES}
    texts = {name: paragraphs_of(folder / f"craft-{name}/train.jsonl.gz") for name in ONTOLOGIES}
    merged = [_merged(same) for same in zip(*(texts[name] for name in _MERGED), strict=True)]
    jobs = [(tables[name], texts[name]) for name in ONTOLOGIES for _ in range(2)]
    jobs += [([row for name in _MERGED for row in tables[name]], merged)] * 4
    for number, (rows, paragraphs) in enumerate(jobs):
        linked = [p for p in paragraphs if len(p.links) > 1 or (p.links and rng.random() < 0.3)]
        passages = up_to(rng.sample(linked, len(linked)), n_words)
        casing = (str, _sentence_case, _title_case, _sentence_case, _title_case)[number % 5]
        yield _restyled(rows, passages, casing, rng)


def glossary_readings(folder: Path, rng: Random) -> Iterator[Reading]:
    """A handful of terms, and a few sentences in which most give way to longer ones."""
    for name in ONTOLOGIES:
        rows = {row.id: row for row in read_rows(folder / f"craft-{name}")}
        long = [row for row in rows.values() if " " in row.name and _is_plain(row.name)]
        long += [row for row in long if " of " in row.name] * 3
        paragraphs = paragraphs_of(folder / f"craft-{name}/train.jsonl.gz")
        sentences = [s for p in paragraphs if p.links for s in p.sentences() if s.links]
        for _ in range(_GLOSSARIES):
            passages = [s._replace(is_complete=True) for s in rng.sample(sentences, 5)]
            linked = (rows.get(link.kb_id) for passage in passages for link in passage.links)
            few = [*filter(None, linked), *rng.sample(long, rng.choice([3, 6, 20]))]
            casing = (str, _sentence_case, _sentence_case, _title_case)[rng.randrange(4)]
            yield _restyled(few, passages, casing, rng, common=0)._replace(kind="glossaries")


def as_a_classification(reading: Reading, rng: Random) -> Reading:
    """Long titles and no aliases. A term means the title that leaves it unspecified."""
    meant = {link.kb_id for passage in reading.passages for link in passage.links}
    rows = [
        row for row in reading.rows if row.id in meant or rng.random() < 4_000 / len(reading.rows)
    ]
    names, listed = [row.name.lower() for row in rows if len(row.name) < 25], list[Listed]()
    said = {
        link.kb_id: link.text
        for p in reading.passages
        for link in p.links
        if not link.text.isupper()
    }

    def titled(frames: str, name: str) -> str:
        others = rng.choice(names), rng.choice(names).split()[0]
        return _sentence_case(rng.choice(FRAMES[frames]).format(name, *others))

    for row in rows:
        name = (said[row.id] if row.id in said and rng.random() < 0.6 else row.name).lower()
        title = titled("qualified", name) if rng.random() < 0.65 else _sentence_case(name)
        listed.append(
            Listed(row.id, title, description=titled("qualified", rng.choice([name, *names[:2]])))
        )
        for number in range(rng.choice([0, 0, 1, 2, 4])):
            listed.append(
                listed[-1]._replace(id=f"{row.id}.{number}", name=titled("narrowed", name))
            )
    return Reading("classifications", listed, reading.passages)


def plain_terms(folder: Path) -> list[str]:
    """Names of a word or two, from the tables of chemicals, processes and conditions."""
    paths = [
        "craft-chebi/entities.tsv.gz",
        "craft-uberon/entities.tsv.gz",
        *["synonyms/efo.tsv.gz"] * 3,
    ]
    names = (row.name for path in paths for row in read_entity_table(folder / path))
    return [name for name in names if regex.fullmatch(r"[a-z]{5,13}( [a-z]{4,10})?", name)]


def species_names(folder: Path) -> list[str]:
    names = (row.name for row in read_entity_table(folder / "synonyms/ncbi-taxonomy.tsv.gz"))
    return [name for name in names if regex.fullmatch(r"[A-Z][a-z]+ [a-z]{4,}", name)]


def index_readings(folder: Path, rng: Random) -> Iterator[Reading]:
    """Their writers leave many mentions unlinked, so an unlinked alias teaches nothing."""
    files = {"attack": {"train": 9_000}, "bitcoin-topics": {"en": 9_000, "de": 3_000, "fr": 2_000}}
    for name, sizes in files.items():
        rows, passages = read_rows(folder / name), []
        terms = {frozenset(_terms(alias)) for row in rows for alias in (row.name, *row.aliases)}
        for file, n_words in sizes.items():
            texts = read_news(folder / name / f"{file}.jsonl.gz")
            passages += up_to(rng.sample(texts, len(texts)), n_words)
        yield Reading("indexes", rows, [_doubting(passage, terms) for passage in passages])


def paragraphs_of(path: Path) -> list[Passage]:
    paragraphs: list[list[Run]] = []
    for paper in read_news(path):
        paragraphs.append([])
        for run in paper.runs:
            first, *rest = [run.text] if run.kb_id else run.text.split("\n\n")
            paragraphs[-1].append(Run(first, UNKNOWN if run.kb_id == NIL else run.kb_id))
            paragraphs += [[Run(text)] for text in rest]
    return [Passage(runs, is_complete=True) for runs in paragraphs]


def _merged(same: Sequence[Passage]) -> Passage:
    """One text's links to several tables. Of two that overlap, the longer stays."""
    text, taken = same[0].text, set[int]()
    mentions = [m for passage in same if passage.text == text for m in passage.record().mentions]
    kept = []
    for mention in sorted(mentions, key=lambda m: m.start_char - m.end_char):
        if taken.isdisjoint(characters := range(mention.start_char, mention.end_char)):
            taken.update(characters)
            kept.append(mention)
    runs, position = [], 0
    for start, end, kb_id, _ in sorted(kept):
        runs += [Run(text[position:start]), Run(text[start:end], kb_id)]
        position = end
    return Passage([*runs, Run(text[position:])], is_complete=True)


def _restyled(
    rows: Sequence[Listed],
    passages: Sequence[Passage],
    casing: Callable[[str], str],
    rng: Random,
    common: int = _COMMON,
) -> Reading:
    """A few words make most of the links, so many give way to other terms, often reworded."""
    counts = Counter(link.kb_id for passage in passages for link in passage.links)
    drawn = {row.id for row in rng.sample(rows, min(len(rows), _MAX_ROWS))}
    table = {row.id: row for row in rows if row.id in drawn or row.id in counts}
    plain = [row for row in table.values() if row.id not in counts and _is_plain(row.name)]

    def rewritten(run: Run) -> Run:
        chance = _REPLACED if counts[run.kb_id] > common else _REPLACED / 4
        if run.kb_id in ("", UNKNOWN) or rng.random() > chance:
            return run
        row = table[rng.choice(plain).id]
        said = rng.choice([name for name in (row.name, *row.aliases) if _is_plain(name)])
        if said != row.name and rng.random() < 0.6:
            table[row.id] = row._replace(aliases=[a for a in row.aliases if a != said])
        said = _reworded(said, rng)
        if len(words := said.split()) > 1 and rng.random() < 0.1:
            initials = "".join(word[0] for word in words if word != "of").upper()
            return Run(f"{said}\0{initials}", row.id)
        return Run(said, row.id)

    changed = [_with_definitions([rewritten(run) for run in p.runs], rng) for p in passages]
    inverts, describes = casing is _title_case, rng.random() < 0.6
    listed = []
    for row in table.values():
        aliases = [*row.aliases, *([_inverted(row.name)] if inverts else [])]
        name, *aliases = (casing(alias) for alias in (row.name, *aliases))
        description = row.description * describes
        listed.append(row._replace(name=name, aliases=aliases, description=description))
    return Reading("terms", listed, changed)


def _with_definitions(runs: Sequence[Run], rng: Random) -> Passage:
    """A term with its initials is followed by them in brackets, and they stand for later terms."""
    written, defined = [], None
    for run in runs:
        said, _, initials = run.text.partition("\0")
        if initials:
            defined = Run(initials, run.kb_id)
            written += [Run(said, run.kb_id), Run(" ("), defined, Run(")")]
        else:
            written.append(defined if defined and run.kb_id and rng.random() < 0.3 else run)
    return Passage(written, is_complete=True)


def _is_plain(name: str) -> bool:
    return bool(regex.fullmatch(r"[a-z]{2,}([ -][a-z]{2,}){0,3}", name)) and len(name) > 4


def _inverted(name: str) -> str:
    *modifiers, head = name.split()
    return f"{head}, {' '.join(modifiers)}" if modifiers and "of" not in modifiers else name


def _reworded(name: str, rng: Random) -> str:
    words, draw = name.split(), rng.random()
    if "of" in words[1:-1] and draw < 0.5:
        place = words.index("of")
        words = words[place + 1 :] + words[:place]
    elif len(words) > 1 and draw < 0.12:
        words = [words[-1], "of the", *words[:-1]]
    if rng.random() < 0.2 and not words[-1].endswith("s"):
        words[-1] = regex.sub(r"(?<=[^aeiou])y$", "ie", words[-1]) + "s"
    return " ".join(words)


def _terms(text: str) -> list[str]:
    return list(map(term_of, plain_words(text)))


def _doubting(passage: Passage, aliases: set[frozenset[str]]) -> Passage:
    said = aliases | {frozenset(_terms(link.text)) for link in passage.links}
    runs = []
    for run in passage.runs:
        words, position = [] if run.kb_id else list(_WORD.finditer(run.text)), 0
        for first, word in enumerate(words):
            for last in reversed(words[first : first + 4]):
                text = run.text[word.start() : last.end()]
                if word.start() >= position and frozenset(_terms(text)) in said:
                    runs += [Run(run.text[position : word.start()]), Run(text, UNKNOWN)]
                    position = last.end()
        runs.append(Run(run.text[position:], run.kb_id))
    return Passage(runs, is_complete=True)
