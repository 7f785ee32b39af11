"""Linking files: past their bad records, and on from where an interrupted job stopped."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens.underscore import Underscore
from spacy.util import minibatch
from tqdm import tqdm

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.outputs.linked import Linked, Target, Writer, linked, passed_through
from spacy_he2eel.formats.texts import InputForm, Record, read_inputs
from spacy_he2eel.jobs.progress import Progress
from spacy_he2eel.jobs.workers import in_workers
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.tokenizing import make_doc

# Small, so that the first results come soon.
_BATCH_DOCS = 64


class LinkJob:
    def __init__(self, nlp: Language, linker: Linker, target: Target, n_process: int) -> None:
        self._nlp, self._linker, self._target, self._n_process = nlp, linker, target, n_process
        self.n_skipped, self._first_problem = 0, ""

    def run(
        self,
        files: Sequence[Path],
        form: InputForm,
        write: Writer,
        options: dict[str, Any],
        *,
        resume: bool,
    ) -> None:
        """Link the texts of `files`, read as `form` says, and give the results to `write`.

        `options` are what a resumed job must share with the first.
        """
        records, target = self._records(files, form), self._target
        if target.path is None:
            with self._linking(records, n_done=0) as results:
                write(results, target)
            return
        progress = Progress(target.path, options)
        with progress.opened(resume=resume):
            with self._linking(records, n_done=_skip_done(progress, records)) as results:
                progress.add(results)
            write(_Results(progress), target)

    def _records(self, files: Sequence[Path], form: InputForm) -> Iterator[Record]:
        is_empty, max_chars = True, self._nlp.max_length
        for path in files:
            for record in read_inputs(path, form, self._skip, max_chars=max_chars):
                is_empty = False
                yield record
        if is_empty and self.n_skipped:
            raise He2eelError(
                f"No record could be read, so nothing was written. {self._first_problem}"
            )

    def _skip(self, error: He2eelError) -> None:
        self.n_skipped += 1
        self._first_problem = self._first_problem or str(error)
        tqdm.write(f"Skipped: {error}", file=sys.stderr)

    @contextmanager
    def _linking(self, records: Iterator[Record], *, n_done: int) -> Iterator[Iterable[Linked]]:
        if (first := next(records, None)) is None:
            yield ()
            return
        self._linker.entity_vectors()  # Once, before any worker starts.
        work = partial(_link, self._nlp, self._linker, self._target, Underscore.get_state())
        batches = minibatch(chain([first], records), _BATCH_DOCS)
        # On a terminal, printed results are their own progress, and a bar would garble them.
        is_quiet = not sys.stderr.isatty() or (self._target.path is None and sys.stdout.isatty())
        with in_workers(work, batches, self._n_process) as done:
            results = chain.from_iterable(done)
            yield tqdm(
                results, initial=n_done, unit=" docs", delay=1, mininterval=1, disable=is_quiet
            )


class _Results:
    """A writer may go through them twice."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def __iter__(self) -> Iterator[Linked]:
        return map(Linked._make, self._progress)


def _link(
    nlp: Language, linker: Linker, target: Target, extensions: Any, records: list[Record]
) -> list[Linked]:
    Underscore.load_state(extensions)  # A spawned worker has not registered the components' own.
    texts = ((make_doc(nlp, record["text"]), record) for record in records)
    done = list(nlp.pipe(texts, as_tuples=True, batch_size=_BATCH_DOCS))
    docs = [doc for doc, _ in done]
    decisions = linker.explain_all(docs) if target.with_decisions else [[] for _ in docs]
    pairs = zip(done, decisions, strict=True)
    return [linked(record, doc, own, target) for (doc, record), own in pairs]


def _skip_done(progress: Progress, records: Iterator[Record]) -> int:
    """Takes the records that are linked already, and returns their number."""
    number = 0
    for number, done in enumerate(_Results(progress), 1):
        # As text, since NaN differs from itself.
        if json.dumps(passed_through(next(records, {}))) != json.dumps(passed_through(done.record)):
            raise progress.cannot_resume(
                f"Document {number} of the input is not the one that was linked"
            )
    return number
