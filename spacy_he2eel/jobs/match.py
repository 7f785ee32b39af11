"""Matching a file of names. Each distinct name and context is matched once, in any process."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from spacy.util import minibatch
from tqdm import tqdm

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import (
    JSONL_SUFFIXES,
    BadLine,
    OnBad,
    format_suffix,
    place,
    read_lines_good_or_bad,
)
from spacy_he2eel.formats.outputs import sheets
from spacy_he2eel.formats.text_columns import TextRow, beside, read_text_column
from spacy_he2eel.jobs.progress import Progress
from spacy_he2eel.jobs.workers import in_workers
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.matching import Query, query_of

_COLUMNS = {"kb_id": "string", "kb_name": "string", "kb_score": "double", "kb_candidates": "string"}
_NO_RESULT: dict[str, Any] = {**dict.fromkeys(_COLUMNS), "kb_candidates": []}
_PAGE_NAMES = 512

_Matched = list[tuple[Query, dict[str, Any]]]


class MatchJob:
    """Reading comes first, since a wrong column should not wait for the model."""

    def __init__(
        self, files: Sequence[Path], text_column: str | None, context_columns: Sequence[str]
    ) -> None:
        self._files, self.n_skipped = files, 0
        self._results: dict[Query, dict[str, Any]] = {}
        # A row that cannot be read or matched has no query, and keeps its place.
        self._rows: list[tuple[dict[str, Any], Query | None]] = []
        for path in files:
            self._read(path, text_column, context_columns)
        if self.n_skipped and not any(cells for cells, _ in self._rows):
            raise He2eelError("No row could be read, so nothing was written.")

    def _read(self, path: Path, text_column: str | None, context_columns: Sequence[str]) -> None:
        rows = (
            _lines(path, self._skip)
            if text_column is None
            else read_text_column(path, text_column, self._skip, context_columns, with_blanks=True)
        )
        for number, name, cells, (_, *keys) in rows:
            context = [str(cells[key]) for key in keys if key and cells[key] is not None]
            try:
                self._rows.append((cells, query_of(name, context)))
            except He2eelError as error:
                self._skip(He2eelError(f"{place(path, number)}: {error}"), cells)

    def run(
        self,
        linker: Linker,
        output: Path | None,
        options: dict[str, Any],
        *,
        allow_nil: bool,
        n_process: int,
        resume: bool,
    ) -> None:
        """Match the job's names, and write the results to `output`, or with None to stdout.

        `options` are what a resumed job must share with the first.
        """
        linker.entity_vectors()  # Once, before any worker starts.
        work = partial(_match, linker, allow_nil)
        if output is None:
            with self._matching(work, n_process, is_quiet=sys.stdout.isatty()) as pages:
                self._write(pages, None)
            return
        progress = Progress(output, {"command": "match", **options, "allow-nil": allow_nil})
        with progress.opened(resume=resume):
            self._results.update((Query(*q), result) for page in progress for q, result in page)
            with self._matching(work, n_process, is_quiet=False) as pages:
                progress.add(pages)
            self._write(iter(()), output)

    @contextmanager
    def _matching(
        self, work: Callable[[list[Query]], _Matched], n_process: int, *, is_quiet: bool
    ) -> Iterator[Iterator[_Matched]]:
        """The names that have no result yet, a page at a time, in the order of the rows."""
        queries = dict.fromkeys(q for _, q in self._rows if q and q not in self._results)
        pages = list(minibatch(queries, _PAGE_NAMES))

        def kept(page: _Matched) -> _Matched:
            self._results.update(page)
            bar.update(len(page))
            return page

        with (
            in_workers(work, pages, min(n_process, len(pages))) as done,
            tqdm(total=len(queries), unit=" names", delay=1, disable=is_quiet or None) as bar,
        ):
            yield map(kept, done)

    def _write(self, pending: Iterator[_Matched], output: Path | None) -> None:
        def result(query: Query | None) -> dict[str, Any]:
            if query and query not in self._results:
                next(pending)
            return self._results[query] if query else _NO_RESULT

        names = beside(_COLUMNS, (key for cells, _ in self._rows for key in cells))
        unread = dict.fromkeys(names)
        rows = (
            {names[key]: cell for key, cell in (cells or unread).items()} | result(query)
            for cells, query in self._rows
        )
        if output is None or format_suffix(output) in JSONL_SUFFIXES:
            sheets.write_jsonl(rows, output)
            return
        flat = (r | {"kb_candidates": sheets.listed(r["kb_candidates"] or ())} for r in rows)
        sheets.write_sheet(flat, dict.fromkeys(names.values()) | _COLUMNS, output, self._files)

    def _skip(self, error: He2eelError, cells: dict[str, Any] | None = None) -> None:
        self._rows.append((cells or {}, None))
        self.n_skipped += 1
        print(f"Skipped: {error}", file=sys.stderr)


def _lines(path: Path, on_bad: OnBad) -> Iterator[TextRow]:
    for number, line in enumerate(read_lines_good_or_bad(path), 1):
        if isinstance(line, BadLine):
            on_bad(line.error)
        else:
            yield TextRow(number, name := line.rstrip("\r\n"), {"text": name}, ["text"])


def _match(linker: Linker, allow_nil: bool, page: list[Query]) -> _Matched:
    names, contexts = zip(*page, strict=True)
    results = linker.match(names, contexts=contexts, allow_nil=allow_nil)
    rounded = json.loads(json.dumps(results), parse_float=lambda score: round(float(score), 4))
    fields = ("kb_id", "name", "score", "candidates")
    cells = (dict(zip(_COLUMNS, map(result.get, fields), strict=True)) for result in rounded)
    return list(zip(page, cells, strict=True))
