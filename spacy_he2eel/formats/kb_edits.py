"""Change a KB folder in place: all of the changes, or none."""

from collections.abc import Iterable
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import place
from spacy_he2eel.formats.tables import read_entity_table
from spacy_he2eel.kb.store import Store


def add_entities(folder: Path, table: Path) -> tuple[int, int]:
    """Returns how many of the table's entities were new, and how many the KB had."""
    store = Store.open(folder)
    size_before = len(store)
    names: dict[str, str] = {}
    with store.edit() as writer:
        for row in read_entity_table(table):
            try:
                if names.setdefault(row.id, row.name) != row.name:
                    raise He2eelError(
                        f"the id {row.id!r} is named {row.name!r} here and {names[row.id]!r} "
                        "above. Give each entity its own id, and put other names under aliases."
                    )
                writer.put_entity(
                    row.id,
                    name=row.name,
                    aliases=row.aliases,
                    description=row.description or None,
                    types=row.types or None,
                    alt_ids=row.alt_ids,
                )
            except He2eelError as error:
                raise He2eelError(f"{place(table, row.line_number)}: {error}") from None
        if not names:
            raise He2eelError(f"{table} holds no entities")
    store.save(folder)
    added = len(store) - size_before
    return added, len(names) - added


def remove_entities(folder: Path, ids: Iterable[str]) -> int:
    """Returns how many were removed."""
    store = Store.open(folder)
    distinct = dict.fromkeys(ids)
    for id in distinct:
        if (primary := store.resolve_id(id)) != id:
            reason = f"it is an alt id of {primary!r}" if primary else "the KB has no such id"
            raise He2eelError(f"cannot remove {id!r}: {reason}. {folder} is unchanged.")
    with store.edit() as writer:
        for id in distinct:
            writer.remove(id)
    store.save(folder)
    return len(distinct)
