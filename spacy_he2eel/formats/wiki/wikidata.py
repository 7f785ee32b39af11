"""Build a KB from a Wikidata dump, or give a Wikipedia KB its QIDs."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import progress, require_file
from spacy_he2eel.formats.wiki.dumps import open_spool, require_folder_path
from spacy_he2eel.formats.wiki.wiki_site import title_id
from spacy_he2eel.formats.wiki.wikidata_items import Item, read_items
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.writer import Writer

_SCHEMA = """
CREATE TABLE items (qid TEXT UNIQUE, label TEXT, title TEXT, item TEXT);
CREATE TABLE matches (id TEXT UNIQUE, qid TEXT UNIQUE);
"""
# Wikimedia's disambiguation pages, categories and templates: nothing that a text refers to.
_WIKI_PAGES = {"Q4167410", "Q22808320", "Q4167836", "Q11266439"}
_QID = re.compile(r"Q\d+")
# An edit keeps the pages that it changes in memory, to undo itself.
_ITEMS_PER_EDIT = 500
_URL_TEMPLATE = "https://www.wikidata.org/wiki/{id}"


def build_wikidata_kb(
    dump: Path, out: Path, *, lang: str, site: str | None, wikipedia_kb: Path | None
) -> tuple[int, int]:
    """Build a KB in `out` from a Wikidata dump, or give QIDs to that in `wikipedia_kb`.

    Returns the number of entities, and of those with a QID. A failure leaves `out` as it was.
    """
    require_file(dump)
    require_folder_path(out)
    if wikipedia_kb is None or wikipedia_kb.resolve() != out.resolve():
        Store.require_unedited(out)
    store = Store() if wikipedia_kb is None else Store.open(wikipedia_kb)
    lang = lang.lower()
    site = site or f"{lang.partition('-')[0]}wiki"
    with open_spool(_SCHEMA) as spool:
        _spool_items(spool, progress(read_items(dump, lang=lang, site=site), dump.name, "items"))
        if wikipedia_kb is None:
            _write_items(spool, store)
            if not (with_qid := len(store)):
                raise He2eelError(f"{dump} holds no item with a name in {lang!r}. Check --lang.")
        else:
            if not (with_qid := _match_titles(spool, store)):
                raise He2eelError(
                    f"No item of {dump} has a page on {site} that is in {wikipedia_kb}. "
                    "Check --lang and --site."
                )
            _give_qids(spool, store)
    with store.edit(by_hand=False) as writer:
        writer.set_url_template(_URL_TEMPLATE)
    store.save(out)
    return len(store), with_qid


def _spool_items(spool: sqlite3.Connection, items: Iterable[Item]) -> None:
    """A class may come after its instances, so types have to wait for the end of the dump."""
    rows = (
        (item.qid, item.label, item.title, json.dumps(item, ensure_ascii=False))
        for item in items
        if (item.label or item.title) and _WIKI_PAGES.isdisjoint(item.classes)
    )
    spool.executemany("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", rows)


def _items(spool: sqlite3.Connection, condition: str = "1") -> Iterator[Item]:
    rows = spool.execute(f"SELECT item FROM items WHERE {condition}")
    return (Item(*json.loads(item)) for (item,) in rows)


def _types(spool: sqlite3.Connection, item: Item) -> list[str]:
    """A type can become a mention's label, where a bare QID would say nothing."""
    sql = "SELECT label FROM items WHERE qid = ? AND label != ''"
    labels = (label for qid in item.classes for (label,) in spool.execute(sql, (qid,)))
    return list(dict.fromkeys(labels))


def _write_items(spool: sqlite3.Connection, store: Store) -> None:
    with store.edit(by_hand=False) as writer:
        for item in progress(_items(spool), "Writing", "entities"):
            writer.put_entity(
                item.qid,
                name=item.label or item.title,
                aliases=[*item.aliases, item.title],
                description=item.description,
                types=_types(spool, item),
                alt_ids=[title_id(item.title)] if item.title else [],
            )


def _match_titles(spool: sqlite3.Connection, store: Store) -> int:
    """A page's own item goes first. Then come pages that were moved between the two dumps."""
    for by_redirect in (False, True):
        for item in progress(_items(spool, "title != ''"), "Matching", "titles"):
            title = title_id(item.title)
            id = store.resolve_id(title)
            # An item whose sitelink is known to be a redirect is not what the redirect leads to.
            is_moved = by_redirect and not item.title_is_redirect and not _QID.fullmatch(id or "")
            if id is not None and (id in (title, item.qid) or is_moved):
                spool.execute("INSERT OR IGNORE INTO matches VALUES (?, ?)", (id, item.qid))
    return spool.execute("SELECT count(*) FROM matches").fetchone()[0]


def _give_qids(spool: sqlite3.Connection, store: Store) -> None:
    matched = _items(spool, "qid IN (SELECT qid FROM matches)")
    items = iter(progress(matched, "Renaming", "entities"))
    while batch := list(islice(items, _ITEMS_PER_EDIT)):
        with store.edit(by_hand=False) as writer:
            for item in batch:
                _rename(spool, store, writer, item.qid)
                is_described = bool(store.entities([item.qid])[item.qid].description)
                writer.put_entity(
                    item.qid,
                    aliases=[item.label, *item.aliases],
                    description=None if is_described else item.description,
                    types=_types(spool, item) or None,
                    alt_ids=[title_id(item.title)],
                )


def _rename(spool: sqlite3.Connection, store: Store, writer: Writer, qid: str) -> None:
    (id,) = spool.execute("SELECT id FROM matches WHERE qid = ?", (qid,)).fetchone()
    if id == qid:
        return
    if store.resolve_id(qid) == qid:  # A page whose title only looks like a QID, as "Q10" does.
        writer.rename(qid, f"{qid}_")
        spool.execute("UPDATE matches SET id = ? WHERE id = ?", (f"{qid}_", qid))
    writer.rename(id, qid)
