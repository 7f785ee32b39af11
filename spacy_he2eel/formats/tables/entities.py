"""The entities and aliases of a table, as a spreadsheet or a script would write them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import place
from spacy_he2eel.formats.tables.bad_rows import BadRows
from spacy_he2eel.formats.tables.cells import join_cells, required, single
from spacy_he2eel.formats.tables.columns import Columns, Row, Table
from spacy_he2eel.formats.tables.counts import decimal_mark, parse_count
from spacy_he2eel.formats.tables.empty_marks import MARKS, ColumnTexts, EmptyMarks
from spacy_he2eel.formats.tables.kinds import open_entity_rows, source_name
from spacy_he2eel.formats.tables.lists import Lists
from spacy_he2eel.formats.tables.notices import Tally, silenced, warn
from spacy_he2eel.formats.tables.options import Options, how_to_give
from spacy_he2eel.formats.tables.rows import Rows, holds_objects, read_rows
from spacy_he2eel.kb.rules import KINDS, Rule

_ENTITIES = Table(
    ("id", "name"),
    ("aliases", "description", "types", "alt_ids", "count", *KINDS),
    {
        "aliases": {"synonyms", "synonym", "aka", "also_known_as", "other_names"},
        "description": {"desc", "descriptions", "definition"},
        "count": {"population"},  # A weight or a frequency may be the thing's own.
    },
    "--column",
    "kb_columns",
)
_FLAG = re.compile("true|false|yes|no|[ynx01]", re.IGNORECASE)
_WHOLE_FLOAT = re.compile(r"\d+\.0")
_ALIASES = Table(
    ("alias", "id"),
    ("count",),
    {"count": {"counts", "frequency", "freq", "prior", "probability", "weight"}},
    "--alias-column",
)

_MarkFinder = Callable[[], str | None]


class EntityLine(NamedTuple):
    line_number: int
    id: str
    name: str
    aliases: list[str]
    description: str
    types: list[str]
    alt_ids: list[str]
    count: float | None = None  # type: ignore[assignment]
    rules: Sequence[Rule] = ()


class AliasLine(NamedTuple):
    line_number: int
    alias: str
    id: str
    weight: float


def read_entity_table(
    source: Any, columns: Sequence[str] = (), options: Sequence[str] = ()
) -> Iterator[EntityLine]:
    """Yield an entity for each row of a table.

    Args:
        source: A Path, or a table in memory.
        columns: Choices of the form FIELD=COLUMN.
        options: Options of the form NAME=VALUE.

    Raises:
        He2eelError: The table cannot be read, or a row cannot and `skip_bad_rows` is not set.
    """
    path, layout, chosen = source_name(source), Columns(_ENTITIES, columns), Options.parse(options)
    if isinstance(source, Iterator):  # It may have to be read again.
        source = list(source)
    on_bad = BadRows(path, skip=chosen.skip_bad_rows)
    rows, repeats_ids = open_entity_rows(source, layout, chosen, on_bad)
    merge, names = chosen.merge or repeats_ids, dict[str, str]()
    texts_of = _column_reader(
        lambda: open_entity_rows(source, Columns(_ENTITIES, columns), chosen, _pass).rows
    )
    empty_marks, lists = EmptyMarks(texts_of), Lists(chosen.separator, texts_of)
    mark = _mark_finder(source, texts_of)
    float_id: str | None = ""  # None, once an id has not been like one.
    for number, row in rows:
        try:
            empty_marks.clear(row)
            join_cells(row, layout.joins)
            line = _entity_line(number, row, lists)
            if merge or chosen.skip_bad_rows:
                line = _under_first_name(line, names, merge=merge)
        except He2eelError as error:
            on_bad(He2eelError(f"{place(path, number)}: {error}"))
            continue
        try:
            if typed := single(row, "count"):
                line = line._replace(count=parse_count(typed, mark))
        except He2eelError as error:
            kept = " (only the count was left out)" * chosen.skip_bad_rows
            on_bad(He2eelError(f"{place(path, number)}{kept}: {error}"))
        if float_id is not None:
            float_id = line.id if _WHOLE_FLOAT.fullmatch(line.id) else None
        yield line
    if float_id:
        warn(
            f"{path}: every id ends in .0, as {float_id!r} does, and is kept so. If they were "
            "whole numbers, write that column again as text."
        )
    on_bad.report()
    lists.report(path)


def _entity_line(number: int, row: Row, lists: Lists) -> EntityLine:
    return EntityLine(
        number,
        id := required(row, "id"),
        name := required(row, "name"),
        aliases := lists.items(row, "aliases", name),
        single(row, "description"),
        lists.items(row, "types", name),
        lists.items(row, "alt_ids", name),
        None,
        [
            _rule(Rule(kind, words, id), [name, *aliases])
            for kind in KINDS
            if row[kind]
            for words in lists.items(row, kind, name)
        ],
    )


def _rule(rule: Rule, names: Sequence[str]) -> Rule:
    if _FLAG.fullmatch(rule.words) and rule.words.casefold() not in map(str.casefold, names):
        raise He2eelError(
            f"the column {rule.kind!r} holds names, such as {names[0]!r}, and not "
            f"{rule.words!r}. If that is a name, list it in the aliases too. "
            "If the column is no rule, rename it"
        )
    return rule


def read_alias_table(path: Path, columns: Sequence[str] = ()) -> Iterator[AliasLine]:
    """Yield each row's number, alias, entity id and count. `columns` are FIELD=COLUMN choices.

    A row whose alias is a mark for "empty" is left out, with a warning.

    Raises:
        He2eelError: A row lacks its alias or id, or cannot be read.
    """
    layout = Columns(_ALIASES, columns)
    texts_of = _column_reader(lambda: read_rows(path, Columns(_ALIASES, columns)))
    empty_marks, mark = EmptyMarks(texts_of), _mark_finder(path, texts_of)
    unnamed = Tally(path, 'Rows that were left out, since their alias is a mark for "empty"')
    for number, row in read_rows(path, layout):
        try:
            if (alias := single(row, "alias")) in MARKS:
                unnamed.add(f"{place(path, number).removeprefix(f'{path}, ')}: {alias}")
                continue
            empty_marks.clear(row)
            join_cells(row, layout.joins)
            alias, id = required(row, "alias"), required(row, "id")
            yield AliasLine(number, alias, id, parse_count(single(row, "count"), mark))
        except He2eelError as error:
            raise He2eelError(f"{place(path, number)}: {error}") from None
    unnamed.report()


def check_one_name(row: EntityLine, earlier_name: str | None) -> None:
    """Raise He2eelError if the row's id had another name above. `earlier_name` is None if new."""
    if earlier_name not in (None, row.name):
        raise He2eelError(
            f"the id {row.id!r} is named {row.name!r} here and {earlier_name!r} above. If the "
            f"later names are aliases, give {how_to_give('merge', True)}. If not, give each "
            "entity its own id."
        )


def _under_first_name(line: EntityLine, names: dict[str, str], *, merge: bool) -> EntityLine:
    """The KB would refuse the same rows, but too late to skip them."""
    if line.id == NIL or "\0" in line.id:
        raise He2eelError(f"no entity can have the id {line.id!r}")
    name = names.setdefault(line.id, line.name)
    if not merge:
        check_one_name(line, name)
    return line._replace(name=name, aliases=[line.name, *line.aliases])


def _column_reader(read_again: Callable[[], Rows]) -> ColumnTexts:
    """For the few cells that only the rest of their column can explain."""

    def texts_of(field: str, column: int) -> Iterator[tuple[object, str]]:
        with suppress(He2eelError):  # The first reading reports it.
            for number, row in silenced(read_again):
                cells = row.get(field, [])
                cell = cells[column] if column < len(cells) else ""
                yield str(row["id"] or number), cell.strip() if isinstance(cell, str) else ""

    return texts_of


def _mark_finder(source: Any, texts_of: ColumnTexts) -> _MarkFinder:
    """The table's decimal mark, which is looked for only if a count needs it."""

    def find() -> str | None:
        if not isinstance(source, Path) or holds_objects(source):
            return "."
        return decimal_mark(text for _, text in texts_of("count", 0))

    return cache(find)


def _pass(error: He2eelError) -> None:
    """The first reading reports it."""
