"""Linking files: past their bad records, and on from where an interrupted job stopped."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from spacy.language import Language
from tqdm import tqdm

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.outputs.linked import Linked, Target, Writer, linked
from spacy_he2eel.formats.texts import InputForm, Record, read_inputs
from spacy_he2eel.jobs.progress import Progress
from spacy_he2eel.pipeline.component import Linker

# Small, so that the first results come soon.
_BATCH_DOCS = 64


class LinkJob:
    def __init__(self, nlp: Language, linker: Linker, target: Target, n_process: int) -> None:
        self._nlp, self._linker, self._target, self._n_process = nlp, linker, target, n_process
        self.n_skipped = 0

    def run(
        self,
        files: Sequence[Path],
        form: InputForm,
        write: Writer,
        options: dict[str, Any],
        *,
        resume: bool,
    ) -> None:
        """`options` are what a resumed job must share with the first."""
        records, target = self._records(files, form), self._target
        if target.path is None:
            write(self._link(records, n_done=0), target)
            return
        progress = Progress(target.path, options)
        with progress.opened(resume=resume):
            progress.add(self._link(records, n_done=progress.skip_done(records)))
            write(progress, target)

    def _records(self, files: Sequence[Path], form: InputForm) -> Iterator[Record]:
        is_empty, max_chars = True, self._nlp.max_length
        for path in files:
            for record in read_inputs(path, form, self._skip, max_chars=max_chars):
                is_empty = False
                yield record
        if is_empty and self.n_skipped:
            raise He2eelError("No record could be read, so nothing was written.")

    def _skip(self, error: He2eelError) -> None:
        self.n_skipped += 1
        tqdm.write(f"Skipped: {error}", file=sys.stderr)

    def _link(self, records: Iterator[Record], *, n_done: int) -> Iterable[Linked]:
        if (first := next(records, None)) is None:
            return ()
        linker, target = self._linker, self._target
        linker.entity_vectors()  # Once, before any worker starts.
        texts = ((record["text"], record) for record in chain([first], records))
        docs = self._nlp.pipe(
            texts, as_tuples=True, n_process=self._n_process, batch_size=_BATCH_DOCS
        )
        results = (
            linked(record, doc, linker.explain(doc) if target.with_decisions else [], target)
            for doc, record in docs
        )
        # On a terminal, printed results are their own progress, and a bar would garble them.
        is_quiet = target.path is None and sys.stdout.isatty()
        return tqdm(results, initial=n_done, unit=" docs", delay=1, mininterval=1, disable=is_quiet)
