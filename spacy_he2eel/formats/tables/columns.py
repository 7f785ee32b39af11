"""Which of a table's columns hold which field."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.notices import warn

HEADER_SEARCH_ROWS = 20
# A field's cells. Only a list can have more than one.
Row = dict[str, list[Any]]

_SINGULARS = {"aliases": "alias", "types": "type", "alt_ids": "alt_id"}


class Table(NamedTuple):
    """`flag` is the option that maps its columns, and `setting` does so in Python.

    A field's `lookalikes` are too vague to be read unasked, and too likely to be meant for silence.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...]
    lookalikes: dict[str, set[str]]
    flag: str
    setting: str = ""


class Recognised(Protocol):
    """What a table's header is known by. A table that is read `by_number` has none."""

    by_number: bool

    def fits(self, header: Sequence[str]) -> bool: ...


class Wanted(Recognised, Protocol):
    def missing(self, place: str, found: str) -> He2eelError: ...


def column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").replace("\ufeff", "").split())


class Columns:
    """`choices` are FIELD=COLUMN, with a column's name or, where there is no header, its number."""

    lenient: tuple[str, ...] = ()

    def __init__(self, table: Table, choices: Sequence[str] = ()) -> None:
        self._table = table
        self.fields = (*table.required, *table.optional)
        self._chosen: dict[str, list[str]] = {}
        self._flag = f"{table.flag} ({table.setting})" if table.setting else table.flag
        self.are_chosen, self._hinted = bool(choices), set[str]()
        for choice in choices:
            field, _, column = map(column_name, choice.partition("="))
            if field not in self.fields or not column:
                raise He2eelError(
                    f"{self._flag} takes FIELD=COLUMN, where FIELD is one of "
                    f"{', '.join(self.fields)}. {choice!r} is not that."
                )
            if field in self._chosen and field not in _SINGULARS:
                raise He2eelError(f"{self._flag} names two columns for {field}, which takes one.")
            self._chosen.setdefault(field, []).append(column)
        self._taken = [column for columns in self._chosen.values() for column in columns]
        self._needed = [f for f in table.required if f not in self._chosen] + self._taken
        self.by_number = all(column.isdecimal() and int(column) > 0 for column in self._needed)

    def fits(self, header: Sequence[str]) -> bool:
        return set(self._needed) <= set(self._names(header))

    def has_required(self, keys: Sequence[str]) -> bool:
        """As each JSON object must."""
        names = set(map(column_name, keys))
        return all(self._chosen.get(field, [field])[0] in names for field in self._table.required)

    def absent_from(self, names: set[str]) -> list[str]:
        return [column for column in self._taken if column not in names]

    def layout(
        self, header: Sequence[str], place: str, *, is_object: bool = False
    ) -> dict[str, list[int]]:
        """Each field's places in a row. A JSON object may lack some."""
        names = list(map(column_name, header)) if is_object else self._names(header)
        taken = set(self._taken)
        layout = {}
        for field in self.fields:
            own = [name for name in (field, _SINGULARS.get(field)) if name and name not in taken]
            chosen = self._chosen.get(field, [])
            wanted = [*own, *chosen] if field in _SINGULARS else chosen or own
            wanted = [name for name in wanted if name in names]
            if twice := [name for name in wanted if names.count(name) > 1]:
                raise He2eelError(f"{place}: two columns are named {twice[0]!r}")
            layout[field] = [names.index(name) for name in wanted]
            alike = self._table.lookalikes.get(field, set())
            if not wanted and (similar := alike & set(names) - taken - self._hinted):
                self._hinted |= similar
                warn(
                    f"{place}: the column {min(similar)!r} is not read. If it holds the {field}, "
                    f"give {self._how_to_map({field: min(similar)})}."
                )
        return layout

    def lacking(self, place: str, header: Sequence[str]) -> He2eelError:
        """For a table whose columns always have names."""
        names = set(map(column_name, header))
        fields = [f for f in self.fields if not names >= set(self._chosen.get(f, ()))]
        fields += [f for f in self._table.required if f not in self._chosen and f not in names]
        absent = " or ".join(repr(column) for column in self._needed if column not in names)
        return He2eelError(
            f"{place}: there is no column {absent}. The columns are {', '.join(header)[:1_000]}. "
            f"Say which to read, as {self._how_to_map(dict.fromkeys(fields, 'NAME'))}."
        )

    def missing(self, place: str, found: str) -> He2eelError:
        if self.by_number:
            width = max(map(int, self._needed))
            return He2eelError(
                f"{place}: expected a row of {width} or more columns, found {found[:100]!r}. "
                "A table that is read by column number has no title and no header."
            )
        flag, (first, second) = self._table.flag, self._table.required
        return He2eelError(
            f"{place}: expected a header with the columns {' and '.join(self._needed)}, found "
            f"{found[:1_000]!r}. Say which columns to read, as "
            f"{self._how_to_map({first: 'NAME', second: 'NAME'})} or, where there is no header, "
            f"as {flag} {first}=1 {flag} {second}=2."
        )

    def _how_to_map(self, columns: dict[str, str]) -> str:
        table = self._table
        flags = " ".join(f"{table.flag} {field}={column}" for field, column in columns.items())
        return flags + f" (in Python, {table.setting}={json.dumps(columns)})" * bool(table.setting)

    def _names(self, header: Sequence[str]) -> list[str]:
        if self.by_number:
            return [str(number) for number in range(1, len(header) + 1)]
        return list(map(column_name, header))
