"""Change a KB folder in place: all of the changes, or none."""

from collections.abc import Callable, Iterable
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import place
from spacy_he2eel.formats.tables.entities import check_one_name, read_entity_table
from spacy_he2eel.formats.tables.kb_files import put_entity
from spacy_he2eel.formats.tables.reading import AS_IT_IS, Reading
from spacy_he2eel.kb.rules import tokens_of
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.writer import Writer


def add_entities(folder: Path, table: Path, reading: Reading = AS_IT_IS) -> tuple[int, int]:
    """Add a table's entities to the KB in `folder`, merging those that it has.

    Returns how many of the table's entities were new, and how many the KB had.
    """
    names: dict[str, str] = {}
    with Store.changing(folder) as store, store.edit() as writer:
        for row in read_entity_table(table, *reading):
            try:
                check_one_name(row, names.get(row.id))
                put_entity(writer, row, keep_types=row.id in names)
                names[row.id] = row.name
            except He2eelError as error:
                raise He2eelError(f"{place(table, row.line_number)}: {error}") from None
        if not names:
            raise He2eelError(f"{table} holds no entities")
    return writer.entities_gained, len(names) - writer.entities_gained


def remove_entities(folder: Path, ids: Iterable[str]) -> int:
    """Remove entities from the KB in `folder`, and return how many.

    Raises:
        He2eelError: One of `ids` is no primary id. Nothing is then removed.
    """
    distinct = dict.fromkeys(ids)
    with Store.changing(folder) as store:
        for id in distinct:
            if (primary := store.resolve_id(id)) != id:
                reason = f"it is an alt id of {primary!r}" if primary else "the KB has no such id"
                raise He2eelError(f"cannot remove {id!r}: {reason}. {folder} is unchanged.")
        with store.edit() as writer:
            for id in distinct:
                writer.remove(id)
    return len(distinct)


def remove_words(
    folder: Path, id: str, strings: Iterable[str], remove: Callable[[Writer, str, str], None]
) -> int:
    """`remove` each of the strings from one entity of the KB in `folder`, and return how many."""
    distinct = {tokens_of(words): words for words in strings}
    with Store.changing(folder) as store, store.edit() as writer:
        for words in distinct.values():
            remove(writer, id, words)
    return len(distinct)
