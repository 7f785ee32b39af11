"""Which of a table's columns hold which field."""

import json
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, Protocol

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.column_templates import template_columns
from spacy_he2eel.formats.tables.notices import warn
from spacy_he2eel.kb.rules import KINDS

HEADER_SEARCH_ROWS = 20
# A field's cells. Only a list can have more than one.
Row = dict[str, list[Any]]

_SINGULARS = {"aliases": "alias", "types": "type", "alt_ids": "alt_id"}
NAME_FIELDS = ("aliases", *KINDS)  # The lists that hold names.
LIST_FIELDS = (*_SINGULARS, *KINDS)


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

    def fits(self, header: Sequence[str]) -> bool:
        """Whether a row with these cells has every column that is needed."""
        ...


class Wanted(Recognised, Protocol):
    def missing(self, place: str, found: str) -> He2eelError:
        """The error to raise where the header expected at `place` is the text `found`."""
        ...


def column_name(cell: str) -> str:
    """A header's cell as names are compared: in lower case, with "_" for spaces and hyphens."""
    return "_".join(cell.lower().replace("-", " ").replace("\ufeff", "").split())


class _Choice(NamedTuple):
    """`parts` are the columns that it joins, if what was typed is a template."""

    field: str
    typed: str
    column: str
    parts: list[str]

    def columns(self, names: Container[str]) -> list[str]:
        """A column that is spelt like a template comes first."""
        return self.parts if self.parts and self.column not in names else [self.column]


class Join(NamedTuple):
    """`keys` are those under which a row has the cells for the template."""

    field: str
    template: str
    keys: list[str]


class Columns:
    """`choices` are FIELD=COLUMN: a column's name or number, a path, or a template of them."""

    def __init__(self, table: Table, choices: Sequence[str] = ()) -> None:
        self._table = table
        self.fields = (*table.required, *table.optional)
        self._flag = f"{table.flag} ({table.setting})" if table.setting else table.flag
        self.are_chosen, self._hinted = bool(choices), set[str]()
        self._choices: list[_Choice] = []
        for typed in choices:
            self._choices.append(self._parse(typed))
        chosen = {choice.field for choice in self._choices}
        self._needs = [_Choice(f, f, f, []) for f in table.required if f not in chosen]
        self._needs += self._choices
        self.named = self._needed()
        self.paths = [column for column in self.named if "." in column]
        self.joins = [
            Join(choice.field, choice.typed, list(map(_part_key, choice.parts)))
            for choice in self._choices
            if choice.parts
        ]
        self.by_number = all(column.isdecimal() and int(column) > 0 for column in self.named)

    def _parse(self, choice: str) -> _Choice:
        name, _, typed = choice.partition("=")
        field, column = column_name(name), column_name(typed)
        if field not in self.fields or not column:
            raise He2eelError(
                f"{self._flag} takes FIELD=COLUMN, where FIELD is one of "
                f"{', '.join(self.fields)}. {choice!r} is not that."
            )
        if field not in LIST_FIELDS and (earlier := [c for c in self._choices if c.field == field]):
            joined = self._how_to_map({field: f"{{{earlier[0].typed}}} {{{typed}}}"})
            raise He2eelError(
                f"{self._flag} names two columns for {field}, which takes one. To join them, "
                f"give {joined}."
            )
        return _Choice(field, typed, column, list(map(column_name, template_columns(typed))))

    def fits(self, header: Sequence[str]) -> bool:
        """Whether a row with these cells has every column that is required or chosen."""
        return (names := set(self._names(header))).issuperset(self._needed(names))

    def has_required(self, keys: Sequence[str]) -> bool:
        """Whether a JSON object's `keys` give every required field. A join may lack some parts."""
        names = set(map(column_name, keys))
        return all(not names.isdisjoint(need.columns(names)) for need in self._required())

    def may_have_required(self, keys: Sequence[str]) -> bool:
        """As `has_required`, supposing that the keys hold what the chosen paths name."""
        inner = [path for path in self.paths if any(_leads_into(key, path) for key in keys)]
        return self.has_required([*keys, *inner])

    def may_read(self, key: str) -> bool:
        """Whether a record's `key` could hold a field, or lead into a chosen path."""
        name = column_name(key)
        own = (*self.fields, *_SINGULARS.values(), *(choice.column for choice in self._choices))
        return name in own or name in self.named or any(_leads_into(key, p) for p in self.paths)

    def absent_from(self, names: set[str]) -> list[str]:
        """The required or chosen columns that are not among `names`."""
        return [column for column in self._needed(names) if column not in names]

    def layout(
        self, header: Sequence[str], place: str, *, is_object: bool = False
    ) -> dict[str, list[int]]:
        """The places in a row of each field, and of each key of a join. An object may lack some."""
        names = list(map(column_name, header)) if is_object else self._names(header)
        taken = {choice.column for choice in self._choices}
        wanted: dict[str, list[str]] = {}
        for field in self.fields:
            own = [name for name in (field, _SINGULARS.get(field)) if name and name not in taken]
            chosen = [choice.column for choice in self._choices if choice.field == field]
            columns = [*own, *chosen] if field in LIST_FIELDS else chosen or own
            wanted[field] = [name for name in columns if name in names]
            if not (wanted[field] or chosen):
                self._hint(field, names, place)
        for choice in self._choices:
            if choice.column not in names:
                wanted |= {_part_key(part): [part] for part in choice.parts if part in names}
        for columns in wanted.values():
            if twice := [name for name in columns if names.count(name) > 1]:
                raise He2eelError(f"{place}: two columns are named {twice[0]!r}")
        return {key: list(map(names.index, columns)) for key, columns in wanted.items()}

    def lacking(self, place: str, header: Sequence[str]) -> He2eelError:
        """The error for a `header` that lacks a needed column, where columns always have names."""
        absent = self.absent_from(names := set(map(column_name, header)))
        fields = [need.field for need in self._needs if not names.issuperset(need.columns(names))]
        return He2eelError(
            f"{place}: there is no column {' or '.join(map(repr, absent))}. The columns are "
            f"{', '.join(header)[:1_000]}. Say which to read, as "
            f"{self._how_to_map(dict.fromkeys(fields, 'NAME'))}.{self._how_to_join()}"
        )

    def nested(self, place: str, field: str, key: str, paths: Sequence[str]) -> He2eelError:
        """The error for a `key` that holds an object, where text was wanted for `field`.

        It offers the `paths` inside the object to choose from.
        """
        remedy = f"as {self._how_to_map({field: paths[0]})}" if field in self.fields else "there"
        return He2eelError(
            f"{place}: {key!r} holds fields, and not text: {', '.join(paths)[:1_000]}. Say which "
            f"to read, {remedy}."
        )

    def missing(self, place: str, found: str) -> He2eelError:
        """The error for the text `found` in place of a header, with how to choose columns."""
        if self.by_number:
            width = max(map(int, self.named))
            return He2eelError(
                f"{place}: expected a row of {width} or more columns, found {found[:100]!r}. "
                "A table that is read by column number has no title and no header."
            )
        flag, (first, second) = self._table.flag, self._table.required
        return He2eelError(
            f"{place}: expected a header with the columns {' and '.join(self.named)}, found "
            f"{found[:1_000]!r}. Say which columns to read, as "
            f"{self._how_to_map({first: 'NAME', second: 'NAME'})} or, where there is no header, "
            f"as {flag} {first}=1 {flag} {second}=2.{self._how_to_join()}"
        )

    def _required(self) -> list[_Choice]:
        return [need for need in self._needs if need.field in self._table.required]

    def _needed(self, names: Container[str] = ()) -> list[str]:
        return [column for need in self._needs for column in need.columns(names)]

    def _hint(self, field: str, names: list[str], place: str) -> None:
        alike = self._table.lookalikes.get(field, set())
        if similar := alike.intersection(names).difference(self.named, self._hinted):
            self._hinted |= similar
            warn(
                f"{place}: the column {min(similar)!r} is not read. If it holds the {field}, "
                f"give {self._how_to_map({field: min(similar)})}."
            )

    def _how_to_join(self) -> str:
        field = next(field for field in self._table.required if field != "id")
        return f' Columns can be joined: {self._table.flag} "{field}={{first}} {{last}}".'

    def _how_to_map(self, columns: dict[str, str]) -> str:
        table = self._table
        flags = " ".join(
            f"{table.flag} {_quoted(f'{field}={column}')}" for field, column in columns.items()
        )
        return flags + f" (in Python, {table.setting}={json.dumps(columns)})" * bool(table.setting)

    def _names(self, header: Sequence[str]) -> list[str]:
        if self.by_number:
            return [str(number) for number in range(1, len(header) + 1)]
        return list(map(column_name, header))


def _part_key(column: str) -> str:
    return f"{{{column}}}"


def _leads_into(key: str, path: str) -> bool:
    return path.startswith(f"{column_name(key)}.")


def _quoted(argument: str) -> str:
    return f'"{argument}"' if " " in argument else argument
