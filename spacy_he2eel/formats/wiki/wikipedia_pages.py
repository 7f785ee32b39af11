"""Parse the pages of a dump on every core."""

import faulthandler
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from spacy_he2eel.formats.wiki.mediawiki import Batch, Page, read_pages
from spacy_he2eel.formats.wiki.wiki_site import ARTICLE, TEMPLATE, Site, split_qualifier
from spacy_he2eel.formats.wiki.wikipedia_spool import PageRows, page_rows
from spacy_he2eel.formats.wiki.wikitext import Article, parse_article, parse_template
from spacy_he2eel.pool import Pool, WorkerDied

_MAX_PAGE_CHARS = 2 * 1024 * 1024  # Wikipedia's own limit is as many bytes.
_OVERRAN = 1  # The status with which faulthandler ends a process.
_UNREAD = Article("", [], [], [], is_disambiguation=False)


class Parsing(NamedTuple):
    page_seconds: float
    disambiguation_templates: Sequence[str]


def parse_parts(
    workers: Pool,
    parts: Iterable[Iterator[Batch]],
    is_done: Callable[[Batch], bool],
    parsing: Parsing,
) -> Iterator[tuple[Batch, list[PageRows]]]:
    """Yield each batch of the `parts` with its parsed pages, but for those that `is_done`.

    They come in no fixed order. Several files are read at once, as one cannot keep many workers
    busy.
    """
    waiting = deque(parts)
    reading: dict[Future[Any], Iterator[Batch]] = {}
    being_parsed: dict[Future[Any], Batch] = {}
    read: list[Batch] = []
    while waiting or reading or read or being_parsed:
        # Reading goes first, so that it gets ahead and no worker waits for it.
        while waiting and len(reading) + len(read) + len(being_parsed) < 3 * workers.size:
            part = waiting.popleft()
            reading[workers.threads.submit(part.__next__)] = part
        being_parsed |= {workers.threads.submit(_parse, workers, b, parsing): b for b in read}
        read.clear()
        for future in wait([*reading, *being_parsed], return_when=FIRST_COMPLETED).done:
            if future in being_parsed:
                yield being_parsed.pop(future), future.result()
                continue
            part, batch = reading.pop(future), future.result()
            if not batch.is_last:
                waiting.appendleft(part)
            if not is_done(batch):
                read.append(batch)


def _parse(workers: Pool, batch: Batch, parsing: Parsing) -> list[PageRows]:
    """A new worker goes on from the page at which one died."""
    pages: list[PageRows] = []
    deaths = Counter[int]()
    while True:
        try:
            for page in workers.run(
                _parse_from, batch, parsing, len(pages), deaths[len(pages)] > 1
            ):
                pages.append(page)
            return pages
        except WorkerDied as death:
            if deaths[len(pages)] > 1:
                raise
            # A worker that was killed from outside says nothing of its page, which is tried again.
            deaths[len(pages)] += 2 if death.status == _OVERRAN else 1


def _parse_from(batch: Batch, parsing: Parsing, start: int, skip_first: bool) -> Iterator[PageRows]:
    """The job of a worker."""
    site, seconds = batch.site, parsing.page_seconds
    names = site.disambiguation_names(parsing.disambiguation_templates)
    pages = read_pages(batch)
    wanted = [page for page in pages if page.namespace in (ARTICLE, TEMPLATE) and page.title]
    for number, page in enumerate(wanted[start:]):
        article, redirect, problem = _UNREAD, None, None
        if page.redirect is not None:
            its_namespace, target = site.parse_title(page.redirect)
            redirect = target if its_namespace == page.namespace else ""
            article = article._replace(templates=[redirect] if page.namespace == TEMPLATE else [])
        elif len(page.wikitext) > _MAX_PAGE_CHARS:
            problem = "is too long"
        elif (skip_first and not number) or not (parsed := _parse_page(page, site, seconds)):
            problem = f"was not parsed within {seconds:g} s"
        else:
            article = parsed
        qualifier = split_qualifier(page.title)[1] if page.namespace == ARTICLE else ""
        used = map(str.lower, article.templates)
        if qualifier.lower() in names.qualifiers or not names.templates.isdisjoint(used):
            article = article._replace(is_disambiguation=True)
        yield page_rows(page.namespace, page.title, redirect, problem, article)


def _parse_page(page: Page, site: Site, seconds: float) -> Article | None:
    parse = parse_article if page.namespace == ARTICLE else parse_template
    with _time_limit(seconds), suppress(Exception):  # One odd page must not end hours of work.
        return parse(page.wikitext, site)
    return None


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Ends the process if the block overruns: broken markup can hold the GIL for hours."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
