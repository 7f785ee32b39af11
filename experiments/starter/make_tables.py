"""Docs for the low-level policy, each with the table that it is read with."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from random import Random

import regex
import spacy
from addresses import address_readings
from contrasts import THING, Contrasts
from encyclopedia import Encyclopedia
from exchanges import exchange_readings
from foreign import foreign_readings
from labels import Labeller
from layout import laid_out
from listing import UNKNOWN, Reading, listed_store, up_to
from make_corpus import NEWS, BroadKB, Material, docs, wikipedia_groups
from more_readings import document_readings, short_readings, translated_readings, wording_readings
from near_misses import near_miss_readings
from ontologies import glossary_readings, index_readings, ontology_readings
from passages import Page, Passage, Run, read_news
from phrases import Phrases
from registers import Registers
from spacy.tokens import Doc
from symbols import symbol_readings

from spacy_he2eel.episode.language import LANGUAGE
from spacy_he2eel.training.corpora import KIND, OWN_KB

_SMALL_TABLE_TEXTS, _NAMESAKE_TEXTS, _BROAD_WORDS = 1_500, 1_800, 25_000
_LOOSE_MARK = regex.compile(r" (?=[.,;:!?)](?: |$)|'s\b|n't\b)|(?<=\() ")


def table_docs(material: Material, broad: BroadKB, tables: Path) -> tuple[list[Doc], list[Doc]]:
    """Docs of every kind, and other whole documents for the reviser. `tables` gets their tables."""
    (encyclopedia, pages, news, data), rng = material, Random(0)
    prose = [story for story in news if sum(map(str.isdigit, story.text)) < len(story.text) / 25]
    registers, domains = Registers(encyclopedia, data / NEWS, rng), data / "domains/train"
    labeller = Labeller(spacy.blank("en"), (p.text for page in pages for p in page.paragraphs))
    typed, phrases = list(map(_as_typed, prose)), Phrases(registers, rng)
    readings = [
        *ontology_readings(domains, rng, 4_500),
        *index_readings(domains, rng),
        *register_readings(registers, typed, pages, rng),
        *phrase_readings(phrases, domains / "bitcoin-topics", rng),
        *wording_readings(material, registers, rng),
        *translated_readings(registers, typed, domains, rng),
        *foreign_readings(domains, rng),
        *address_readings(registers, rng),
        *exchange_readings(registers, rng),
        *symbol_readings(material, rng),
    ]
    made = list(labelled(readings, labeller, tables, rng))
    groups = [group for group in wikipedia_groups(pages, rng) if not group.is_broad]
    for doc in islice(docs(groups, encyclopedia, tables / "small", rng), _SMALL_TABLE_TEXTS):
        doc.user_data[KIND] = "small tables"
        made.append(doc)
    for story in up_to(rng.sample(prose, len(prose)), _BROAD_WORDS):
        doc = labeller.doc(story, encyclopedia.rows.__contains__, rng, is_broad=True)
        doc.user_data |= {OWN_KB: str(broad.folder), KIND: "encyclopedia"}
        made.append(doc)
    made += labelled(contrast_readings(Contrasts(registers, rng)), labeller, tables, rng)
    renamed = [group for group in wikipedia_groups(pages, rng) if group.namesakes_only]
    for doc in islice(docs(renamed, encyclopedia, tables / "namesakes", rng), _NAMESAKE_TEXTS):
        doc.user_data[KIND] = "namesakes"
        made.append(doc)
    made += labelled(glossary_readings(data / "domains/train", rng), labeller, tables, rng)
    made += labelled(
        ordinary_readings(Contrasts(registers, rng), pages, rng), labeller, tables, rng
    )
    articles = (
        _less_own_aliases(page, encyclopedia, broad.withheld, rng)
        for page in rng.sample(pages, len(pages))
    )
    for paragraph in up_to(articles, _BROAD_WORDS):
        doc = labeller.doc(paragraph, encyclopedia.rows.__contains__, rng, is_broad=True)
        doc.user_data |= {OWN_KB: str(broad.folder), KIND: "articles"}
        made.append(doc)
    surnames = (Contrasts(registers, rng).surnames(5) for _ in range(90))
    made += labelled(surnames, labeller, tables, rng)
    documents = chain(
        document_readings(registers, typed, domains, rng), short_readings(material, registers, rng)
    )
    return made, list(labelled(documents, labeller, tables / "documents", rng))


def near_miss_docs(material: Material, tables: Path) -> list[Doc]:
    """Their tables are written into `tables`."""
    rng, texts = Random(0), (p.text for page in material.pages for p in page.paragraphs)
    readings = near_miss_readings(
        material, Registers(material.encyclopedia, material.data / NEWS, rng), rng
    )
    return list(labelled(readings, Labeller(spacy.blank("en"), texts), tables, rng))


def labelled(
    readings: Iterable[Reading], labeller: Labeller, tables: Path, rng: Random
) -> Iterator[Doc]:
    for number, reading in enumerate(readings):
        kind, rows, passages, language = laid_out(reading, rng)
        listed_store(rows).save(folder := tables / f"{kind.replace(' ', '-')}-{number}")
        known = {row.id for row in rows} | {UNKNOWN}
        for passage in passages:
            doc = _less_unknown(labeller.doc(passage, known.__contains__, rng, is_broad=False))
            doc.user_data |= {OWN_KB: str(folder), KIND: kind, LANGUAGE: language}
            yield doc


def register_readings(
    registers: Registers, news: Sequence[Passage], pages: Sequence[Page], rng: Random
) -> Iterator[Reading]:
    paragraphs = [paragraph for page in pages for paragraph in page.paragraphs]
    business = [story for story in news if regex.search(r" (Inc|Corp|Co|Ltd|Plc|AG)\b", story.text)]

    def drawn(stories: Sequence[Passage], n_news: int, n_pages: int, *kinds: str) -> list[Passage]:
        about = (p for p in rng.sample(paragraphs, len(paragraphs)) if registers.has(p, *kinds) > 1)
        return up_to(rng.sample(stories, len(stories)), n_news) + up_to(about, n_pages)

    for size in (15_000, 8_000, 8_000, 4_000, 4_000, 1_000, 100, 20):
        scale = 1 if size > 500 else 0.3
        yield registers.places(drawn(news, int(5_000 * scale), int(2_000 * scale), "place"), size)
    for size in (3_000, 3_000, 1_000, 300, 30):
        yield registers.organisations(drawn(business, 4_000, 1_200, "company"), size, "company")
    for size in (8_000, 4_000, 300):
        yield registers.organisations(drawn(news, 1_000, 3_500, "institution"), size, "institution")
    for number, size in enumerate((6_000, 6_000, 3_000, 3_000, 200, 200)):
        yield registers.people(drawn(news, 2_500, 1_500, "person"), size, mixed=number % 2 == 1)


def phrase_readings(phrases: Phrases, newsletters: Path, rng: Random) -> Iterator[Reading]:
    yield from (phrases.about_firms(size, 220) for size in (3_000, 2_000, 1_000, 300))
    yield from (phrases.about_firms(rng.choice([1, 3, 6, 12, 40]), 10) for _ in range(60))
    yield from (phrases.about_towns(45, bystanders) for bystanders in (900, 900, 600, 600, 300))
    yield from (phrases.about_towns(rng.choice([1, 2, 4]), 0) for _ in range(70))
    yield from (phrases.spellings(6) for _ in range(60))
    for language, frames, n_texts in (
        ("de", "letters_de", 60),
        ("de", "letters_de", 60),
        ("en", "letters", 40),
    ):
        text = " ".join(story.text for story in read_news(newsletters / f"{language}.jsonl.gz"))
        sentences = [s for s in regex.split(r"(?<=\.) ", text) if 60 < len(s) < 200][:1500]
        yield phrases.letters(3_000, n_texts, frames, sentences)


def contrast_readings(contrasts: Contrasts) -> Iterator[Reading]:
    yield from (contrasts.firms(14) for _ in range(170))
    yield from (contrasts.towns(6) for _ in range(100))
    yield from (contrasts.accents(5) for _ in range(50))


def ordinary_readings(
    contrasts: Contrasts, pages: Sequence[Page], rng: Random
) -> Iterator[Reading]:
    sentences = (s.text for page in pages for p in page.paragraphs[:3] for s in p.sentences())
    short = [text for text in sentences if len(text) < 110 and THING.search(text)]
    for _ in range(130):
        yield contrasts.ordinary_words(rng.sample(short, rng.choice([3, 5])))._replace(kind="words")


def _less_own_aliases(
    page: Page, encyclopedia: Encyclopedia, withheld: Counter[Run], rng: Random
) -> Passage:
    """A paragraph, without the links whose alias the KB has from this page alone."""

    def is_known_elsewhere(link: Run) -> bool:
        row = encyclopedia.rows.get(link.kb_id)
        return (
            row is None
            or row.name == link.text
            or row.aliases[link.text] - page.anchors[link] not in (0, withheld[link])
            or not page.anchors[link]
        )

    paragraph = rng.choice(page.paragraphs)
    return paragraph._replace(
        runs=[r if is_known_elsewhere(r) else Run(r.text) for r in paragraph.runs]
    )


def _as_typed(story: Passage) -> Passage:
    """The news has a space around every token."""
    return story._replace(
        runs=[r if r.kb_id else Run(_LOOSE_MARK.sub("", r.text)) for r in story.runs]
    )


def _less_unknown(doc: Doc) -> Doc:
    unknown = [ent for ent in doc.ents if ent.kb_id_ == UNKNOWN]
    doc.set_ents([], missing=unknown, default="unmodified")
    return doc
