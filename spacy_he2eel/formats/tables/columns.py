"""Which of a table's columns hold which field."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.notices import warn

HEADER_SEARCH_ROWS = 20
# A field's cells. Only a list can have more than one.
Row = dict[str, list[Any]]

_SINGULARS = {"aliases": "alias", "types": "type", "alt_ids": "alt_id"}
# Too vague to be read unasked, and too likely to be passed over in silence.
_LOOKALIKES = {
    "aliases": {"synonyms", "synonym", "aka", "also_known_as", "other_names"},
    "description": {"desc", "descriptions", "definition"},
    "count": {"counts", "frequency", "freq", "prior", "probability", "weight"},
}


class Table(NamedTuple):
    """`flag` is the option that maps its columns.

    A fault in a `lenient` field refuses nothing, since the first release did not read it.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...]
    flag: str
    lenient: tuple[str, ...] = ()


class Wanted(Protocol):
    """What a table's header is known by. A table that is read `by_number` has none."""

    by_number: bool

    def fits(self, header: Sequence[str]) -> bool: ...

    def missing(self, place: str, found: str) -> He2eelError: ...


def column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").replace("\ufeff", "").split())


class Columns:
    """`choices` are FIELD=COLUMN, with a column's name or, where there is no header, its number."""

    def __init__(self, table: Table, choices: Sequence[str] = ()) -> None:
        self._table, self._fields = table, (*table.required, *table.optional)
        self.lenient, self._chosen = table.lenient, dict[str, list[str]]()
        for choice in choices:
            field, _, column = map(column_name, choice.partition("="))
            if field not in self._fields or not column:
                raise He2eelError(
                    f"{table.flag} takes FIELD=COLUMN, where FIELD is one of "
                    f"{', '.join(self._fields)}. {choice!r} is not that."
                )
            if field in self._chosen and field not in _SINGULARS:
                raise He2eelError(f"{table.flag} names two columns for {field}, which takes one.")
            self._chosen.setdefault(field, []).append(column)
        self._taken = [column for columns in self._chosen.values() for column in columns]
        self._needed = [f for f in table.required if f not in self._chosen] + self._taken
        self.by_number = all(column.isdecimal() and int(column) > 0 for column in self._needed)

    def fits(self, header: Sequence[str]) -> bool:
        return set(self._needed) <= set(self._names(header))

    def absent_from(self, names: set[str]) -> list[str]:
        return [column for column in self._taken if column not in names]

    def layout(
        self, header: Sequence[str], place: str, *, is_object: bool = False
    ) -> dict[str, list[int]]:
        """Each field's places in a row. A JSON object may lack some."""
        names = list(map(column_name, header)) if is_object else self._names(header)
        taken = set(self._taken)
        layout = {}
        for field in self._fields:
            own = [name for name in (field, _SINGULARS.get(field)) if name and name not in taken]
            chosen = self._chosen.get(field, [])
            wanted = [*own, *chosen] if field in _SINGULARS else chosen or own
            wanted = [name for name in wanted if name in names]
            if twice := [name for name in wanted if names.count(name) > 1]:
                problem, wanted = f"{place}: two columns are named {twice[0]!r}", []
                if field not in self.lenient:
                    raise He2eelError(problem)
                warn(f"{problem}. Neither is read.")
            layout[field] = [names.index(name) for name in wanted]
            similar = _LOOKALIKES.get(field, set()) & set(names) - taken
            if similar and not wanted and field not in self.lenient:
                warn(
                    f"{place}: the column {min(similar)!r} is not read. If it holds the {field}, "
                    f"rename it, or pass {self._table.flag} {field}={min(similar)} to `kb build`."
                )
        return layout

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
            f"{found[:100]!r}. `he2eel kb build` takes other names, as {flag} {first}=NAME, and "
            f"numbers where there is no header, as {flag} {first}=1 {flag} {second}=2."
        )

    def _names(self, header: Sequence[str]) -> list[str]:
        if self.by_number:
            return [str(number) for number in range(1, len(header) + 1)]
        return list(map(column_name, header))
