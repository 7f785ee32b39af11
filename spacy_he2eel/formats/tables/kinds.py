"""Which reader an entity table needs.

A table that has the columns asked for is read as it stands. Only one that lacks them is tried
against the known layouts, whose readers give records with our fields beside the table's own.
"""

from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import OnBad, format_suffix, read_lines_good_or_bad
from spacy_he2eel.formats.tables import geonames, patterns, wikidata_query
from spacy_he2eel.formats.tables.columns import Columns
from spacy_he2eel.formats.tables.delimited import find_header, read_head
from spacy_he2eel.formats.tables.frames import frame_columns, frame_rows, listed_records
from spacy_he2eel.formats.tables.json_tables import JSON_SUFFIXES, read_json_records
from spacy_he2eel.formats.tables.obo import read_obo
from spacy_he2eel.formats.tables.obo_graphs import is_obo_graphs, read_obo_graphs
from spacy_he2eel.formats.tables.options import FOR_TABLES, Options
from spacy_he2eel.formats.tables.parquet import is_parquet
from spacy_he2eel.formats.tables.rows import (
    Rows,
    as_text,
    is_workbook,
    read_rows,
    rows_of_columns,
    rows_of_records,
)
from spacy_he2eel.formats.tables.terms import term_records

_XML_SUFFIXES = (".owl", ".rdf", ".rdfs", ".skos", ".xml", ".owx")
_RDF_SUFFIXES = (*_XML_SUFFIXES, ".ttl", ".nt", ".ofn", ".omn", ".jsonld")


class Opened(NamedTuple):
    rows: Rows
    repeats_ids: bool = False


def source_name(source: Any) -> Path:
    """What messages call a table: its path, or for one in memory "The DataFrame" or the like."""
    return source if isinstance(source, Path) else Path(f"The {type(source).__name__}")


def open_entity_rows(source: Any, columns: Columns, options: Options, on_bad: OnBad) -> Opened:
    """Choose the reader for an entity table, and open it.

    Args:
        source: A path, or a table in memory.
        on_bad: Called with the error of each row that cannot be read.

    Returns:
        The rows by field, and whether the layout may give one id several rows.

    Raises:
        He2eelError: The table cannot be read, or one of `options` does not apply to its kind.
    """
    path = source_name(source)
    suffix = format_suffix(path) if source is path else None
    if suffix in (".obo", *_RDF_SUFFIXES):
        return _ontology(path, columns, options, on_bad)
    if suffix in JSON_SUFFIXES:
        records = read_json_records(path, columns.may_have_required, on_bad, as_text=True)
        first = list(islice(records, 1))
        if first and is_obo_graphs(first[0][1]) and not columns.has_required(list(first[0][1])):
            return _ontology(path, columns, options, on_bad, graphs=first[0][1])
    options.allow(FOR_TABLES, f"{path} is no ontology")
    if suffix is None:
        return _in_memory(source, columns, options, on_bad)
    if suffix in JSON_SUFFIXES:
        return _of_records(chain(first, records), path, columns, options, on_bad)
    if is_parquet(path) or is_workbook(path):
        return Opened(read_rows(path, columns, on_bad))
    if suffix == ".zip":
        return Opened(rows_of_records(geonames.read_dump(path, on_bad), path, columns, on_bad))
    return _of_text(path, columns, options, on_bad)


def _ontology(
    path: Path,
    columns: Columns,
    options: Options,
    on_bad: OnBad,
    graphs: dict[str, Any] | None = None,
) -> Opened:
    if columns.are_chosen:
        raise He2eelError(f"{path} is an ontology, with no columns for --column or kb_columns.")
    if graphs or format_suffix(path) == ".obo":
        options.allow(("branch", "skip_bad_rows"), f"{path} is an OBO file")
        terms = read_obo_graphs(graphs, path, on_bad) if graphs else read_obo(path, on_bad)
    else:
        from spacy_he2eel.formats.tables.owl import read_owl  # rdflib is slow to import.

        options.allow(("branch", "language", "skip_bad_rows"), f"{path} is an ontology")
        terms = read_owl(path, options.language or "en")
    return Opened(rows_of_records(term_records(terms, path, options), path, columns, on_bad))


def _in_memory(table: Any, columns: Columns, options: Options, on_bad: OnBad) -> Opened:
    path = source_name(table)
    if (named := frame_columns(table)) is None:
        rows, repeats_ids = _of_records(listed_records(table), path, columns, options, on_bad)
        return Opened(as_text(rows, path, on_bad), repeats_ids)
    header = [name for name, _ in named]
    return Opened(
        rows_of_columns(
            lambda choose: frame_rows([named[i][1] for i in choose(header)]), path, columns, on_bad
        )
    )


def _of_records(
    records: Numbered, path: Path, columns: Columns, options: Options, on_bad: OnBad
) -> Opened:
    first = list(islice(records, 1))
    records, repeats_ids = chain(first, records), False
    if first and not columns.may_have_required(list(record := first[0][1])):
        if variable := wikidata_query.item_variable(record):
            records = wikidata_query.item_records(records, variable, path, options.separator)
            repeats_ids = True
        elif patterns.is_pattern(record):
            records, repeats_ids = patterns.pattern_records(records, path), True
    return Opened(rows_of_records(records, path, columns, on_bad), repeats_ids)


def _of_text(path: Path, columns: Columns, options: Options, on_bad: OnBad) -> Opened:
    with closing(read_lines_good_or_bad(path)) as lines:  # The reader reports bad ones.
        head = read_head(lines)
    if not find_header(path, head, columns):
        if geonames.is_dump(head):
            return Opened(rows_of_records(geonames.read_dump(path, on_bad), path, columns, on_bad))
        if countries := geonames.read_countries(path, head, on_bad):
            return Opened(rows_of_records(countries, path, columns, on_bad))
        if results := wikidata_query.read_results(path, head, on_bad):
            return _of_records(results, path, columns, options, on_bad)
    return Opened(read_rows(path, columns, on_bad))
