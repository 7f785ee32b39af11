"""How many of the small tables, the translations and the reviser's documents are made."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random

from activities import activities
from contrasts import Contrasts
from listing import Reading, read_rows, up_to
from make_corpus import Material
from near_misses import near_miss_readings
from ontologies import (
    ONTOLOGIES,
    as_a_classification,
    ontology_readings,
    paragraphs_of,
    plain_terms,
    species_names,
)
from passages import Passage, Run
from phrases import Phrases
from registers import Registers
from senses import Senses
from sentences import sentences_of, slots_of
from translation import Translation
from wordings import Wordings


def wording_readings(material: Material, registers: Registers, rng: Random) -> Iterator[Reading]:
    domains = material.data / "domains/train"
    sentences = sentences_of(material.pages, rng)
    slots = slots_of(
        sentences, lambda link: registers.kinds.get(link.kb_id) if link.is_name else None
    )
    papers = (
        p for name in ONTOLOGIES for p in paragraphs_of(domains / f"craft-{name}/train.jsonl.gz")
    )
    slots |= slots_of((s for p in papers for s in p.sentences()), lambda _: "term")
    wordings, terms, species = (
        Wordings(registers, slots, rng),
        plain_terms(domains),
        species_names(domains),
    )
    for make in (wordings.people, wordings.products):
        yield from (make() for _ in range(80))
    for make in (wordings.places, wordings.firms, wordings.institutions):
        yield from (make() for _ in range(40))
    yield from (wordings.terms(terms) for _ in range(45))
    yield from (wordings.species(species) for _ in range(25))
    field = read_rows(domains / "synonyms/efo.tsv.gz") + rng.sample(
        read_rows(domains / "craft-chebi"), 40_000
    )
    for language in ("en", "en", "en", "es", "es", "de", "it"):
        reading = wordings.reports(rng.sample(field, 5_000), 45)
        yield (
            reading
            if language == "en"
            else Translation(language, rng).of(as_a_classification(reading, rng))
        )
    yield from (activities(share, 110, rng) for share in (0.9, 0.8, 0.6, 0.6, 0.3, 0.1))
    for language in ("ru", "ru", "ru", "cs", "pl", "uk", "de", "fi") * 7:
        make = rng.choice([wordings.places, wordings.places, wordings.people, wordings.products])
        yield Translation(language, rng).of(make())
    for language in ("zh", "zh", "ja") * 14:
        make = rng.choice([wordings.places, wordings.firms, wordings.people, wordings.institutions])
        yield Translation(language, rng).of(make())
    for language in ("es", "it", "fr", "de", "cs", "nl") * 7:
        yield Translation(language, rng, keeps_table=True).of(wordings.places())

    senses = _senses(material, registers, sentences, rng)
    yield from (senses.strangers() for _ in range(110))
    yield from (senses.lines() for _ in range(110))


def _senses(
    material: Material, registers: Registers, sentences: Sequence[Passage], rng: Random
) -> Senses:
    rows = material.encyclopedia.rows

    def if_described(link: Run) -> str | None:
        return (
            "any" if link.is_name and link.kb_id in rows and rows[link.kb_id].description else None
        )

    return Senses(registers, material.encyclopedia, slots_of(sentences, if_described)["any"], rng)


def translated_readings(
    registers: Registers, news: Sequence[Passage], domains: Path, rng: Random
) -> Iterator[Reading]:
    """Registers of names, and tables of terms. A few of those are also read in English."""
    for language in ("ru", "ru", "ru", "cs", "de", "pl", "es", "fi"):
        yield Translation(language, rng).of(_mixed_register(registers, news, 3_000, rng))
    for language in ("zh", "zh", "ja"):
        yield Translation(language, rng).of(_mixed_register(registers, news, 1_500, rng))
    for language in ("cs", "cs", "pl", "es", "fr"):
        reading = _mixed_register(registers, news, 2_500, rng)
        yield Translation(language, rng, keeps_table=True).of(reading)
    yield Translation("ru", rng).of(
        registers.places(up_to(rng.sample(news, len(news)), 2_000), 300)
    )
    languages = (
        "es",
        "en",
        "it",
        "es",
        "de",
        "es",
        "en",
        "fr",
        "es",
        "ru",
        "en",
        "nl",
        "es",
        "es",
        "cs",
        "en",
    )
    readings = ontology_readings(domains, rng, 2_800)
    for number, (language, reading) in enumerate(zip(languages, readings, strict=True)):
        reading = reading if number % 4 == 0 else as_a_classification(reading, rng)
        yield reading if language == "en" else Translation(language, rng).of(reading)


def document_readings(
    registers: Registers, news: Sequence[Passage], domains: Path, rng: Random
) -> Iterator[Reading]:
    """Whole documents with new tables, on which the first round errs as it will on a user's."""

    def stories(n_words: int) -> list[Passage]:
        return up_to(rng.sample(news, len(news)), n_words)

    phrases, contrasts = Phrases(registers, rng), Contrasts(registers, rng)
    yield from (
        registers.places(stories(11_000), size, 0.6) for size in (8_000, 5_000, 3_000, 3_000)
    )
    yield from (phrases.about_towns(90, bystanders) for bystanders in (900, 900, 900, 600, 300))
    yield from (_mixed_register(registers, news, 8_000, rng) for _ in range(2))
    yield registers.organisations(stories(6_000), 3_000, "company")
    yield from (phrases.about_firms(size, 250) for size in (2_000, 300))
    yield from (contrasts.surnames(6) for _ in range(30))
    yield from islice(ontology_readings(domains, rng, 2_500), 0, None, 2)
    for language in ("ru", "cs", "de"):
        yield Translation(language, rng).of(_mixed_register(registers, news, 3_000, rng))


def short_readings(material: Material, registers: Registers, rng: Random) -> Iterator[Reading]:
    """Texts with a link or two, where the reviser has nothing to add and must learn as much."""
    senses = _senses(material, registers, sentences_of(material.pages, rng), rng)
    yield from (senses.lines() for _ in range(70))
    yield from (senses.strangers() for _ in range(20))
    yield from (Contrasts(registers, rng).firms(10) for _ in range(15))
    yield from islice(near_miss_readings(material, registers, rng), 0, None, 6)


def _mixed_register(
    registers: Registers, news: Sequence[Passage], n_words: int, rng: Random
) -> Reading:
    stories = [story for story in rng.sample(news, len(news)) if len(story.text) < 2_000]
    reading = registers.people(up_to(stories, n_words), rng.choice([300, 3_000, 3_000]), mixed=True)
    if rng.random() < 0.5:
        return reading._replace(rows=[row._replace(description="") for row in reading.rows])
    return reading
