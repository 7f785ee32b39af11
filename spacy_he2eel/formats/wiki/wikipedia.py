"""Build a KB, and linked paragraphs to train on, from a MediaWiki dump."""

import operator
import pickle
import sqlite3
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replacing_together
from spacy_he2eel.formats.lines import progress
from spacy_he2eel.formats.wiki.dump_parts import list_parts, read_batches
from spacy_he2eel.formats.wiki.dumps import require_folder_path
from spacy_he2eel.formats.wiki.wikipedia_pages import Parsing, parse_parts
from spacy_he2eel.formats.wiki.wikipedia_rows import DEV, PARAGRAPHS, compress, label, name_entities
from spacy_he2eel.formats.wiki.wikipedia_spool import Spool, open_spool
from spacy_he2eel.formats.wiki.wikipedia_titles import Titles
from spacy_he2eel.kb.filling import Rows, filling
from spacy_he2eel.kb.processes import usable_cores
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pool import Pool, WorkerDied, fresh_worker

_BATCHES_AHEAD = 2  # For each worker. A batch's rows are large.


class Options(NamedTuple):
    """Named as on the command line."""

    pages_only: bool = False
    max_entities: int | None = None
    max_paragraphs: int | None = None
    dev_paragraphs: int = 0
    unlinked_mentions: bool = False
    disambiguation_template: Sequence[str] = ()
    page_seconds: float = 30


class Built(NamedTuple):
    entities: int
    without_page: int
    paragraphs: int
    dev_paragraphs: int


def build_wikipedia_kb(
    dump: Sequence[Path], out: Path, options: Options, *, resume: bool, n_process: int | None
) -> Built:
    """The files in `out` are not touched until the whole dump has been read."""
    require_folder_path(out)
    Store.require_unedited(out)
    if sqlite3.sqlite_version_info < (3, 33):
        raise He2eelError(f"This needs SQLite 3.33, and Python has {sqlite3.sqlite_version}.")
    parts = list_parts(dump)
    flags = {f"--{name.replace('_', '-')}": value for name, value in options._asdict().items()}
    with open_spool(out, parts, flags, resume=resume) as spool, _workers(n_process) as workers:
        for _ in progress(_spool_pages(spool, options, workers), "Reading", "pages"):
            pass
        titles = _resolve(spool, options)
        if not (runs := [(name_entities, spool.folder, t) for t in titles.starts_of_runs()]):
            for part in parts:
                spool.forget(part)
            named = " ".join(map(str, dump))
            raise He2eelError(f"{named} holds no articles. Nothing was written.")
        store, without_page = Store(), titles.count_without_page()
        with replacing_together(out) as unfinished:
            # One edit: a second would keep the first one's pages in memory, to undo itself.
            with store.edit(by_hand=False) as writer:
                writer.set_url_template(spool.site().url_template)
                with filling(writer) as write:
                    for rows in workers.map(
                        progress(runs, "Writing", "batches"), ahead=_BATCHES_AHEAD
                    ):
                        write(rows)
                    written = _write_paragraphs(spool, write, unfinished, options, workers)
            store.save(out)
            if not options.dev_paragraphs:
                (unfinished / DEV).unlink()
                (out / DEV).unlink(missing_ok=True)  # The new KB has counted its paragraphs.
    return Built(len(store), without_page, written[PARAGRAPHS], written[DEV])


@contextmanager
def _workers(n_process: int | None) -> Iterator[Pool]:
    """A call's first argument is the function to run."""
    start = partial(fresh_worker, pickle.dumps(operator.call))
    try:
        with Pool(start, n_process or usable_cores(), on_demand=True) as pool:
            yield pool
    except WorkerDied as death:
        raise He2eelError(f"{death} Pass --resume to go on.") from death


def _spool_pages(spool: Spool, options: Options, workers: Pool) -> Iterator[object]:
    """Yields each page once it is safe from a kill."""
    parts = [read_batches(*part) for part in spool.unfinished_parts()]
    parsing = Parsing(options.page_seconds, options.disambiguation_template)
    for batch, pages in parse_parts(workers, parts, spool.has, parsing):
        spool.add(batch, pages)
        yield from pages


def _resolve(spool: Spool, options: Options) -> Titles:
    names = spool.site().disambiguation_names(options.disambiguation_template)
    titles = Titles(spool, names.qualifiers, pages_only=options.pages_only)
    for title, problem in titles.problems():
        warnings.warn(f"the page {title!r} {problem}: kept only its title", stacklevel=2)
    for title in progress(titles.in_doubt(), "Resolving", "titles"):
        titles.resolve(title)
    if options.max_entities:
        titles.keep_most_linked(options.max_entities)
    titles.draw(held_out=options.dev_paragraphs, sampled=options.max_paragraphs)
    return titles


def _write_paragraphs(
    spool: Spool, write: Callable[[Rows], None], folder: Path, options: Options, workers: Pool
) -> Counter[str]:
    written: Counter[str] = Counter()
    for name in (PARAGRAPHS, DEV):
        (folder / name).write_bytes(compress([]))
    write_all = options.max_paragraphs is None
    calls = [
        (label, spool.folder, ids, write_all, options.unlinked_mentions)
        for ids in spool.id_ranges()
    ]
    for labelled in workers.map(progress(calls, "Counting", "batches"), ahead=_BATCHES_AHEAD):
        write(labelled.rows)
        for name, (n_lines, stream) in labelled.files.items():
            with (folder / name).open("ab") as file:
                file.write(stream)
            written[name] += n_lines
    return written
