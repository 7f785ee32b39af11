"""What word vectors learn from: names, descriptions and runs of words, and synonyms."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

from spacy.training import Example

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.entities import read_entity_table
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.reader import EntityRecord
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.open_tables import open_table
from spacy_he2eel.training.corpora import by_table
from spacy_he2eel.training.plan import WordVectorsPlan

# For each entity of a table, its names: two or more.
Synonyms = list[list[str]]

_MOST_TABLES, _MOST_ENTITIES_A_TABLE = 200, 60_000
# Tables with fewer entities that have synonyms are pooled, to fill a batch.
_FEW_SYNONYMS = 512
_SHORT_RUN, _LONG_RUN = (2, 6), (7, 16)


def gather_phrases(
    linker: Linker, examples: Sequence[Example], plan: WordVectorsPlan, rng: Random
) -> tuple[list[str], list[Synonyms]]:
    """Draw what the word vectors learn from, out of the examples and the tables.

    Returns:
        Distinct names, descriptions and runs of words, at most as many of each kind as planned, and
        each table's synonyms.
    """
    descriptions, own_synonyms = dict[str, None](), list[Synonyms]()
    for records in _sampled_tables(linker, examples, rng):
        # "X is a river" says of X what a user's table would: "a river".
        said = (record.entity.description for record in records)
        descriptions |= dict.fromkeys(text.partition(" is ")[2] or text for text in said if text)
        own_synonyms.append(
            _synonyms([r.entity.name, *(a.alias for a in r.aliases)] for r in records)
        )
    given = [
        _synonyms([row.name, *row.aliases] for row in read_entity_table(path))
        for path in synonym_tables(plan)
    ]
    synonyms = _pooled(given or own_synonyms)
    names = [rng.choice(rng.choice(rng.choice(synonyms))) for _ in range(plan.names) if synonyms]
    described = rng.sample(list(descriptions), min(plan.descriptions, len(descriptions)))
    runs = _runs_of_words(examples, plan.runs_of_words, rng)
    return list(dict.fromkeys([*names, *described, *runs])), synonyms


def synonym_tables(plan: WordVectorsPlan) -> list[Path]:
    """The files that `plan.synonyms` stands for: itself, or those of its folder."""
    if plan.synonyms is None:
        return []
    path = Path(plan.synonyms).expanduser()
    tables = [file for file in (path, *sorted(path.glob("[!.]*"))) if file.is_file()]
    if not tables:
        raise He2eelError(
            f"stages.word_vectors.synonyms = {plan.synonyms!r}: it must be an entity table, or a "
            "folder of them."
        )
    return tables


def _sampled_tables(
    linker: Linker, examples: Sequence[Example], rng: Random
) -> Iterator[list[EntityRecord]]:
    """Entities of each of the tables with the most text."""
    sizes = {path: sum(map(len, own)) for path, own in by_table(examples).items()}
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_TABLES]:
        if path is not None:
            store = open_table(path)
        elif isinstance(linker.kb, DiskKB):
            store = linker.kb.store
        else:  # Another kind of KB cannot list its entities.
            continue
        numbers = list(store.numbers())
        chosen = rng.sample(numbers, min(len(numbers), _MOST_ENTITIES_A_TABLE))
        yield store.records(sorted(chosen), with_contexts=False)


def _synonyms(entities: Iterable[Iterable[str]]) -> Synonyms:
    distinct = (list(dict.fromkeys(names)) for names in entities)
    return [names for names in distinct if len(names) > 1]


def _pooled(tables: Sequence[Synonyms]) -> list[Synonyms]:
    # By name, or an entity that two tables hold would be its own wrong partner.
    few = {names[0]: names for table in tables if len(table) < _FEW_SYNONYMS for names in table}
    many = [table for table in tables if len(table) >= _FEW_SYNONYMS]
    return [*many, list(few.values())] if few else many


def _runs_of_words(examples: Sequence[Example], count: int, rng: Random) -> Iterator[str]:
    """Short and long ones in turn, from anywhere in the texts."""
    texts = [example.reference.text.split() for example in examples]
    for number, words in enumerate(rng.choices(texts, list(map(len, examples)), k=count)):
        length = rng.randint(*(_LONG_RUN if number % 2 else _SHORT_RUN))
        start = rng.randrange(max(len(words) - length, 0) + 1)
        yield " ".join(words[start : start + length])
