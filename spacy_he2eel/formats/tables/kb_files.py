"""Build a KB from entity tables, alias tables and labelled text."""

import gc
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import filterfalse, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.lines import place, progress, require_file
from spacy_he2eel.formats.tables.cached import cached_store
from spacy_he2eel.formats.tables.entities import (
    AliasLine,
    EntityLine,
    check_one_name,
    read_alias_table,
    read_entity_table,
)
from spacy_he2eel.formats.tables.kinds import source_name
from spacy_he2eel.formats.tables.notices import silenced
from spacy_he2eel.formats.tables.parquet import is_parquet
from spacy_he2eel.formats.tables.reading import AS_IT_IS, Reading
from spacy_he2eel.kb.database import FILE_NAME
from spacy_he2eel.kb.processes import collection_paused
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.writer import NewRows, Writer
from spacy_he2eel.pool import Threads

_PAGE_ROWS = 4_000
_OF_TABLES = "Give the path of a table, such as entities.csv, or of a folder from: he2eel kb build"
_OF_WIKIPEDIA = (
    "No KB of Wikipedia or Wikidata comes with the package. Download a dump, and build one with: "
    "he2eel kb wikipedia DUMP OUT, or he2eel kb wikidata DUMP OUT"
)
_progress = partial(progress, delay=1)  # Most tables are read in less than a second.


class Sources(NamedTuple):
    """`columns` and `alias_columns` are the FIELD=COLUMN choices for the tables.

    `entities` is a Path or a table in memory, and `options` are its NAME=VALUE options.
    """

    entities: Any
    aliases: Sequence[Path] = ()
    corpora: Sequence[Path] = ()
    url_template: str | None = None
    columns: Sequence[str] = ()
    alias_columns: Sequence[str] = ()
    options: Sequence[str] = ()


def build_kb(out: Path, sources: Sources) -> Store:
    """Write a KB folder and return its store."""
    Store.require_unedited(out)
    _build_store(sources).save(out)
    return Store.open(out)


def open_store(source: Any, reading: Reading = AS_IT_IS) -> Store:
    """Open a KB folder, or an entity table, in a file or in memory, as a temporary store."""
    if not isinstance(source, str | PathLike):
        return _build_store(Sources(source, columns=reading.columns, options=reading.options))
    path = Path(source).expanduser()
    if path.name == FILE_NAME:
        path = path.parent
    if is_table(path):
        sources = Sources(path, columns=reading.columns, options=reading.options)
        return cached_store(path, reading, partial(_build_store, sources))
    if not path.exists():
        hint = _OF_WIKIPEDIA if path.name.casefold() in ("wikipedia", "wikidata") else _OF_TABLES
        raise He2eelError(f"{path} does not exist. {hint}")
    store = Store.open(path)
    if reading != AS_IT_IS:
        raise He2eelError(
            f"{path} is a KB that is built already. --column and --kb-option (kb_columns and "
            "kb_options) are for an entity table."
        )
    return store


def is_table(path: Path) -> bool:
    """Whether `path` is a file or a folder of Parquet parts, as against a KB folder."""
    if path.is_dir():
        return not (path / FILE_NAME).exists() and is_parquet(path)
    return path.is_file()


def put_entity(writer: Writer, row: EntityLine, *, keep_types: bool = True) -> str | None:
    """Add a table's row to the KB, or merge it into the entity with its id.

    Returns the name that the entity had. An empty cell leaves its field as it was.
    """
    earlier_name = writer.put_entity(
        row.id,
        name=row.name,
        aliases=row.aliases,
        description=row.description or None,
        types=row.types or None,
        alt_ids=row.alt_ids,
        count=row.count,
        keep_types=keep_types,
    )
    for rule in row.rules:
        writer.add_rule(rule)
    return earlier_name


def _build_store(sources: Sources) -> Store:
    entities = sources.entities
    for path in (entities, *sources.aliases, *filterfalse(Path.is_dir, sources.corpora)):
        if isinstance(path, Path) and not is_table(path):
            require_file(path)  # Before the slow part.
    store = Store()
    with store.edit(by_hand=False) as writer:
        writer.set_url_template(sources.url_template)
        _add_entities(writer, sources)
        if not writer.entities_gained:
            raise He2eelError(f"{source_name(entities)} holds no entities")
        for path in sources.aliases:
            _add_aliases(store, writer, path, sources.alias_columns)
        for path in sources.corpora:
            count_corpus(store, writer, path)
    return store


def _add_entities(writer: Writer, sources: Sources) -> None:
    """A second thread writes each page while this one reads the next."""
    path = source_name(sources.entities)
    lines = read_entity_table(sources.entities, sources.columns, sources.options)
    rows = iter(_progress(lines, path.name, "entities"))
    with Threads(1) as thread, collection_paused():
        writing = thread.submit(lambda: None)
        while page := list(islice(rows, _PAGE_ROWS)):
            new = NewRows([], [], [], [])
            for row in page:
                new.add(*row[1:-1])
            gc.collect(0)  # Any cycles that the reader has left.
            writing.result()
            writing = thread.submit(_write_page, writer, path, page, new)
        writing.result()


def _write_page(writer: Writer, path: Path, page: list[EntityLine], new: NewRows) -> None:
    for row in (row for row in page if row.rules) if writer.put_new(new) else page:
        try:
            check_one_name(row, put_entity(writer, row))
        except He2eelError as error:
            raise He2eelError(f"{place(path, row.line_number)}: {error}") from None


def _add_aliases(store: Store, writer: Writer, path: Path, columns: Sequence[str]) -> None:
    holds_priors = _holds_priors(silenced(partial(read_alias_table, path, columns)))
    add = writer.add_prior if holds_priors else writer.add_alias
    for row in _progress(read_alias_table(path, columns), path.name, "aliases"):
        entity_id = store.resolve_id(row.id)
        if entity_id is None:
            raise He2eelError(
                f"{place(path, row.line_number)}: the alias {row.alias!r} names the id "
                f"{row.id!r}, which is not in the entity table"
            )
        add(row.alias, entity_id, row.weight)


def _holds_priors(rows: Iterable[AliasLine]) -> bool:
    """No value above 1, and some fraction. Added to another table's counts, these would be lost."""
    has_fraction = False
    for row in rows:
        if row.weight > 1:
            return False
        has_fraction |= 0 < row.weight < 1
    return has_fraction


def count_corpus(store: Store, writer: Writer, path: Path) -> None:
    """Count the links of the labelled text at `path` into `store`, through its `writer`.

    Of a corpus with splits, only "train" is read. Links to ids that the KB lacks get a warning.
    """
    from spacy_he2eel.formats.corpora.corpus import read_records  # Tables need no spaCy.

    findings = Findings()
    records = read_records(path, findings, store=store, split="train")
    for record in _progress(records, path.name, "texts"):
        links = []
        for start_char, end_char, kb_id, _ in record.mentions:
            if kb_id not in (NIL, "") and (primary := store.resolve_id(kb_id)):
                links.append((start_char, end_char, primary))
            elif kb_id not in (NIL, ""):
                findings.note("Not counted: a link to an id not in the KB", record.place, kb_id)
        writer.count_text(record.text, links)
    findings.warn(path)
