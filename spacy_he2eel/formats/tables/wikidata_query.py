"""The result of a query to Wikidata's service, with the columns that its label service adds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import OnBad, place, read_lines
from spacy_he2eel.formats.tables.columns import column_name
from spacy_he2eel.formats.tables.delimited import find_header, read_records
from spacy_he2eel.formats.tables.notices import Tally

_ENTITY = re.compile(r"https?://www\.wikidata\.org/entity/([A-Z]\d+)")
_LITERAL = re.compile(r'"(.*)"(@[\w-]+|\^\^\S+)?', re.DOTALL)


def read_results(path: Path, head: list[str], on_bad: OnBad) -> Numbered | None:
    """A query's numbered records, or None unless `head` has a column and that column's label."""
    if not (header := find_header(path, head, _Labelled())):
        return None
    if header.cells[0].startswith("?"):
        return _read_sparql_tsv(path, header.number, header.cells, on_bad)
    # The TSV that the service's page gives has no quoting: its quotes belong to the labels.
    is_quoted = header.delimiter != "\t" or head[header.number - 1].startswith('"')
    return read_records(path, header, on_bad, quoted=is_quoted)


def item_variable(record: dict[str, Any]) -> str | None:
    """`item`, or else the first variable that has labels and whose value is an entity."""
    values = {column_name(key): value for key, value in record.items()}
    found = [name for name in _labelled(list(record)) if _qid(values[name])]
    return "item" if "item" in found else next(iter(found), None)


def item_records(records: Numbered, variable: str, path: Path, separator: str) -> Numbered:
    """Yield the numbered `records`, with our fields added from the label service's columns.

    Args:
        variable: The query's variable for the entity, such as "item".
        path: For the warning about rows whose label is only their id.
        separator: What stands between aliases, or "" for the service's own comma.
    """
    unnamed = Tally(path, "Rows whose label is only their id", "Ask for more languages.")
    for number, record in records:
        values = {column_name(key): value for key, value in record.items()}
        item, name = values.get(variable), values.get(f"{variable}label")
        if isinstance(aliases := values.get(f"{variable}altlabel"), str):
            aliases = aliases.split(separator or ", ")
        if (id := _qid(item) or item) and id == name:  # As the service gives one with no label.
            unnamed.add(str(id))
        ours = {"id": id, "name": name}
        if "typelabel" in values:  # The column `type` is read unasked, and holds IRIs.
            ours["type"] = None if variable == "type" else values["typelabel"]
        if aliases is not None:
            ours["aliases"] = aliases
        if (description := values.get(f"{variable}description")) is not None:
            ours["description"] = description
        yield number, values | ours
    unnamed.report()


class _Labelled:
    by_number = False

    def fits(self, header: Sequence[str]) -> bool:
        return bool(_labelled([cell.removeprefix("?") for cell in header]))


def _labelled(header: Sequence[str]) -> list[str]:
    names = dict.fromkeys(map(column_name, header))
    return [name for name in names if name and f"{name}label" in names]


def _qid(value: Any) -> str | None:
    return (
        found[1] if isinstance(value, str) and (found := _ENTITY.fullmatch(value.strip())) else None
    )


def _read_sparql_tsv(path: Path, above: int, header: list[str], on_bad: OnBad) -> Numbered:
    """Its cells are written as in Turtle."""
    from rdflib.compat import decodeUnicodeEscape  # Slow to import.

    keys = [cell.removeprefix("?") for cell in header]
    for number, line in enumerate(read_lines(path, on_bad), 1):
        if number <= above or not line.strip():
            continue
        try:
            cells = [
                decodeUnicodeEscape(found[1])
                if (found := _LITERAL.fullmatch(cell))
                else cell.removeprefix("<").removesuffix(">")
                for cell in line.rstrip("\r\n").split("\t")
            ]
            "".join(cells).encode()  # An escape may be half of a character.
            record = dict(zip(keys, cells + [""] * (len(keys) - len(cells)), strict=True))
        except (ValueError, OverflowError):
            problem = f"this is not {len(keys)} values in SPARQL's TSV"
            on_bad(He2eelError(f"{place(path, number)}: {problem}"))
        else:
            yield number, record
