"""Corpora in which a text names the table that it is linked to."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError

# Keys of `Doc.user_data`: the path of the text's table, and a name for a group of like tables.
OWN_KB, KIND = "he2eel_kb", "kind"
_SPLITS = ("train", "dev")


class TableFolder(NamedTuple):
    """A table, and one file of labelled text beside it."""

    table: Path
    texts: Path


def table_folders(path: Path, split: str | None) -> list[TableFolder]:
    """The subfolders of `path` that hold a table, `entities.*`, and texts named after `split`.

    Returns none if no subfolder holds a table: `path` is then another kind of corpus.
    """
    if not (path.is_dir() and any(path.glob("*/entities.*"))):
        return []
    if split not in _SPLITS:
        raise He2eelError(
            f'{path} has a folder for each table, so its corpus needs split = "train" or "dev".'
        )
    found = []
    for texts in sorted(path.glob(f"*/{split}.*")):
        if len(tables := list(texts.parent.glob("entities.*"))) != 1:
            raise He2eelError(
                f"{texts.parent} must hold one table named entities.*, and holds {len(tables)}."
            )
        found.append(TableFolder(tables[0], texts))
    if not found:
        raise He2eelError(f"No folder in {path} holds labelled text named {split}.*.")
    return found


def table_path(named: Any, corpus: Path, place: str) -> str | None:
    """The absolute path of the table that a text of the file `corpus` names, if it names one."""
    if named is None:
        return None
    if not (isinstance(named, str) and named):
        raise He2eelError(f'{place}: "kb" must be the path of a table or a KB, not {named!r}')
    return os.path.realpath(corpus.parent / Path(named).expanduser())


def require_table(table: str, place: str) -> None:
    """Raises unless the table is there. `place` is the text that names it."""
    if not Path(table).exists():
        raise He2eelError(
            f'{place}: its table {table} does not exist. A text\'s "kb" is a path from the '
            "folder of the corpus file."
        )


def with_relative_table(user_data: Mapping[Any, Any], corpus: Path) -> dict[Any, Any]:
    """A Doc's `user_data` as the file `corpus` holds it, so that the two can move together."""
    table, folder = Path(user_data[OWN_KB]).resolve(), corpus.parent.resolve()
    is_near = table.anchor == folder.anchor  # No relative path leads to another drive.
    return {
        **user_data,
        OWN_KB: Path(os.path.relpath(table, folder) if is_near else table).as_posix(),
    }
