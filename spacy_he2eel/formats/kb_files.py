"""Build a KB from entity tables, alias tables and labelled text."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import place, require_file
from spacy_he2eel.formats.tables import EntityLine, read_alias_table, read_entity_table
from spacy_he2eel.kb.database import FILE_NAME
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.writer import Writer

_Item = TypeVar("_Item")
_SECONDS_BEFORE_PROGRESS = 1


def build_kb(
    out: Path,
    *,
    entities: Path,
    aliases: Sequence[Path] = (),
    corpora: Sequence[Path] = (),
    url_template: str | None = None,
) -> Store:
    """Write a KB folder and return its store. A failure leaves an earlier KB there whole."""
    _build_store(entities, aliases, corpora, url_template).save(out)
    return Store.open(out)


def open_store(path: str | Path) -> Store:
    """Open a KB folder, or build an entity table into a temporary store."""
    path = Path(path).expanduser()
    if path.name == FILE_NAME:
        path = path.parent
    return _build_store(path) if path.is_file() else Store.open(path)


def _build_store(
    entities: Path,
    aliases: Sequence[Path] = (),
    corpora: Sequence[Path] = (),
    url_template: str | None = None,
) -> Store:
    for path in (entities, *aliases, *corpora):
        require_file(path)  # Before the slow part.
    store = Store()
    with store.edit() as writer:
        writer.set_url_template(url_template)
        for row in _progress(read_entity_table(entities), entities, "entities"):
            try:
                _add_entity(writer, row)
            except He2eelError as error:
                raise He2eelError(f"{place(entities, row.line_number)}: {error}") from None
        if not writer.entities_gained:
            raise He2eelError(f"{entities} holds no entities")
        for path in aliases:
            _add_aliases(store, writer, path)
        for path in corpora:
            _count_corpus(store, writer, path)
    return store


def _add_entity(writer: Writer, row: EntityLine) -> None:
    earlier_name = writer.put_entity(
        row.id,
        name=row.name,
        aliases=row.aliases,
        description=row.description or None,
        types=row.types or None,
        alt_ids=row.alt_ids,
    )
    if earlier_name not in (None, row.name):
        raise He2eelError(
            f"the id {row.id!r} is named {row.name!r} here and {earlier_name!r} above. "
            "Give each entity its own id, and put other names under aliases."
        )


def _add_aliases(store: Store, writer: Writer, path: Path) -> None:
    add = writer.add_prior if _holds_priors(path) else writer.add_alias
    for row in _progress(read_alias_table(path), path, "aliases"):
        entity_id = store.resolve_id(row.id)
        if entity_id is None:
            raise He2eelError(
                f"{place(path, row.line_number)}: the alias {row.alias!r} names the id "
                f"{row.id!r}, which is not in the entity table"
            )
        add(row.alias, entity_id, row.weight)


def _holds_priors(path: Path) -> bool:
    """No value above 1, and some fraction. Added to another table's counts, these would be lost."""
    has_fraction = False
    for row in read_alias_table(path):
        if row.weight > 1:
            return False
        has_fraction |= 0 < row.weight < 1
    return has_fraction


def _count_corpus(store: Store, writer: Writer, path: Path) -> None:
    from spacy_he2eel.formats.corpus import IdResolver, read_records  # Tables need no spaCy.

    resolver = IdResolver(store)
    for record in _progress(read_records(path), path, "texts"):
        links = [
            (mention.start_char, mention.end_char, mention.kb_id)
            for mention in resolver.resolve(record).mentions
            if mention.kb_id not in (NIL, "") and mention.kb_id not in resolver.unknown
        ]
        writer.count_text(record.text, links)
    resolver.report(path, "not counted")


def _progress(items: Iterable[_Item], path: Path, unit: str) -> Iterable[_Item]:
    return tqdm(
        items, desc=path.name, unit=f" {unit}", delay=_SECONDS_BEFORE_PROGRESS, mininterval=1
    )
