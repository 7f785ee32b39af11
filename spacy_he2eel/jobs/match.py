"""Matching a file of names. Each distinct name and context is matched once, in any process."""

import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from spacy.util import minibatch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import JSONL_SUFFIXES, format_suffix, place, read_lines
from spacy_he2eel.formats.outputs import sheets
from spacy_he2eel.formats.text_columns import TextRow, beside, read_text_column
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.matching import Query, query_of

_COLUMNS = {"kb_id": "string", "kb_name": "string", "kb_score": "double", "kb_candidates": "string"}
_PAGE_NAMES = 512
_workers_linker: Linker


class MatchJob:
    """Reading comes first, since a wrong column should not wait for the model."""

    def __init__(self, path: Path, text_column: str | None, context_columns: Sequence[str]) -> None:
        self._path, self.n_skipped = path, 0
        # A row that cannot be matched has no query, and keeps its place.
        self._rows: list[tuple[dict[str, Any], Query | None]] = []
        rows = (
            _lines(path)
            if text_column is None
            else read_text_column(path, text_column, self._skip, context_columns)
        )
        for number, name, cells, (_, *keys) in rows:
            context = [str(cells[key]) for key in keys if key and cells[key] is not None]
            try:
                self._rows.append((cells, query_of(name, context)))
            except He2eelError as error:
                self._skip(He2eelError(f"{place(path, number)}: {error}"))
                self._rows.append((cells, None))

    def run(self, linker: Linker, output: Path | None, *, allow_nil: bool, n_process: int) -> None:
        queries = list(dict.fromkeys(query for _, query in self._rows if query))
        results = dict(zip(queries, _matched(linker, queries, allow_nil, n_process), strict=True))
        names = beside(_COLUMNS, (key for cells, _ in self._rows for key in cells))
        rows = (
            {names[key]: cell for key, cell in cells.items()} | (results[query] if query else {})
            for cells, query in self._rows
        )
        if output is None or format_suffix(output) in JSONL_SUFFIXES:
            sheets.write_jsonl(rows, output)
            return
        flat = (r | {"kb_candidates": sheets.listed(r.get("kb_candidates", ()))} for r in rows)
        sheets.write_sheet(flat, dict.fromkeys(names.values()) | _COLUMNS, output, [self._path])

    def _skip(self, error: He2eelError) -> None:
        self.n_skipped += 1
        print(f"Skipped: {error}", file=sys.stderr)


def _lines(path: Path) -> Iterator[TextRow]:
    for number, line in enumerate(read_lines(path), 1):
        if name := line.strip():
            yield TextRow(number, name, {"text": name}, ["text"])


def _matched(
    linker: Linker, queries: Sequence[Query], allow_nil: bool, n_process: int
) -> Iterator[dict[str, Any]]:
    linker.entity_vectors()  # Once, before any worker starts.
    pages = list(minibatch(queries, _PAGE_NAMES))
    with ExitStack() as stack:
        results: Iterator[list[dict[str, Any]]] = (_match(p, allow_nil, linker) for p in pages)
        if (n_process := min(n_process, len(pages))) > 1:
            pool = ProcessPoolExecutor(n_process, initializer=_adopt, initargs=(linker,))
            stack.callback(pool.shutdown, cancel_futures=True)
            results = pool.map(partial(_match, allow_nil=allow_nil), pages)
        flat = (result for page in results for result in page)
        try:
            yield from tqdm(flat, total=len(queries), unit=" names", delay=1, disable=None)
        except BrokenProcessPool as error:
            raise He2eelError("A worker died, perhaps for lack of memory. Use fewer.") from error


def _adopt(linker: Linker) -> None:
    global _workers_linker
    _workers_linker = linker
    threadpool_limits(1)  # Or NumPy's threads in each worker would claim every core.


def _match(
    page: list[Query], allow_nil: bool, linker: Linker | None = None
) -> list[dict[str, Any]]:
    names, contexts = zip(*page, strict=True)
    results = (linker or _workers_linker).match(names, contexts=contexts, allow_nil=allow_nil)
    rounded = json.loads(json.dumps(results), parse_float=lambda score: round(float(score), 4))
    fields = ("kb_id", "name", "score", "candidates")
    return [dict(zip(_COLUMNS, map(result.get, fields), strict=True)) for result in rounded]
