"""`he2eel fine-tune`: a trial on part of the texts, its verdict, and then training on all."""

import json
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import load_config
from thinc.api import Config

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evaluation.dictionary import MatchedCorpus
from spacy_he2eel.evaluation.mistakes import find_mistakes
from spacy_he2eel.evaluation.prediction import predict, predict_with_links
from spacy_he2eel.evaluation.report import render_report
from spacy_he2eel.evaluation.scores import counted_ids, linked_ids
from spacy_he2eel.files import latest, replace_text
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.formats.corpora.doc_bin import write_doc_bin
from spacy_he2eel.formats.corpora.verdicts import has_verdicts, rejected_in
from spacy_he2eel.formats.tables.kb_files import count_corpus, open_store
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.pipeline.starter import STARTER
from spacy_he2eel.tokenizing import blank_pipeline
from spacy_he2eel.training.checkpoints import Log, digest_of
from spacy_he2eel.training.corpora import OWN_KB
from spacy_he2eel.training.loop import Choices, refit, train
from spacy_he2eel.training.plan import BestEpoch, read_plan
from spacy_he2eel.training.trial import Verdict, split

# A copy of configs/fine-tune.cfg, which is not installed.
CONFIG = Path(__file__).with_name("fine-tune.cfg")
_TRAIN, _DEV, _KB, _BEST, _LAST = "train.spacy", "dev.spacy", "kb", "model-best", "model-last"
# The dictionary is tuned before any mentions are counted. Then they outweigh the table.
_CORPUS_WEIGHT = 1000
# Rows that have changed since an index was built are read again at each start.
_MOST_CHANGED, _CHANGED_SHARE = 3_000, 0.02


class FineTuning:
    """One run of the command.

    `reading` says how to read `kb`, and `overrides` change the config.
    """

    def __init__(
        self,
        labelled: Path,
        kb: Path,
        reading: Reading,
        output: Path,
        overrides: Mapping[str, Any],
        gpu_id: int,
    ) -> None:
        self._labelled, self._kb, self._reading, self._output = labelled, kb, reading, output
        self._overrides, self._gpu_id = dict(overrides), gpu_id
        self._lang = self._config()["nlp"]["lang"]
        self._data, self._report = output / "data", output / "errors.html"
        self._trial = self._data / "trial"
        self._outcome = self._trial / "outcome.json"
        self._mark = self._data / ".fine-tune"  # Tells our files from a user's own.
        self._sources = labelled.expanduser().resolve(), kb.expanduser().resolve()

    def run(self, *, resume: bool) -> dict[str, Any]:
        """Run the trial, if there are texts enough, and then train on all of them.

        Args:
            resume: Whether to go on with an earlier run in the output folder.

        Returns:
            The fields of the trial's `Verdict`.

        Raises:
            He2eelError: The output would overwrite the user's files, or holds a run that may not be
                resumed, or the texts do not suit the KB.
        """
        self._require_room(resume=resume)
        with warnings.catch_warnings():
            # Each fault is reported once, at its place in the user's own files.
            for path in (self._data / _TRAIN, self._trial / _TRAIN, self._trial / _DEV):
                warnings.filterwarnings("ignore", re.escape(f"{path}: "))
            if not self.has_begun():
                self._prepare()
            verdict, choices = self._tried() if self._trial.exists() else (Verdict(), Choices())
            _say(f"{verdict}\nTraining on all the texts.")
            config = self._config(train=self._data / _TRAIN, kb=self._data / _KB)
            refit(config, self._output, choices, gpu_id=self._gpu_id, resume=True)
        _say(f"The pipeline is {self._output / _BEST}. {verdict}")
        if self._report.exists():
            _say(f"The trial's errors are in {self._report}.")
        return verdict._asdict()

    def has_begun(self) -> bool:
        """Whether any epoch has been saved."""
        saved = (latest(folder, _LAST) for folder in (self._trial, self._output))
        return any(path.exists() for path in (*saved, self._outcome, self._output / _BEST))

    def _require_room(self, *, resume: bool) -> None:
        results = (self._output / name for name in (_BEST, _LAST, "log.jsonl"))
        for path in (self._data / _TRAIN, self._data / _KB, self._trial, self._report, *results):
            holds_input = any(source.is_relative_to(path.resolve()) for source in self._sources)
            if holds_input or (path.exists() and not self._mark.exists()):
                raise He2eelError(f"{path} would be overwritten. Choose another --output.")
        if self.has_begun() and not resume:
            raise He2eelError(
                f"{self._output} holds an earlier run. Pass --resume to go on with it, or choose "
                "another --output."
            )
        if self.has_begun() and self._mark.read_text(encoding="utf-8") != self._inputs_digest():
            raise He2eelError(
                f"{self._output} was trained with another config or other data, or by another "
                "release, so it cannot be resumed. Delete it, or choose another --output."
            )

    def _inputs_digest(self) -> str:
        files = (file for path in self._sources for file in (path, *sorted(path.rglob("[!.]*"))))
        return digest_of(repr((self._reading, sorted(self._overrides.items()))), files)

    def _config(self, **paths: Path) -> Config:
        own = {f"paths.{role}": str(path) for role, path in paths.items()}
        return load_config(CONFIG, overrides=own | self._overrides)

    def _prepare(self) -> None:
        """Each run gets its texts, and a copy of the KB with their mentions."""
        nlp, store = blank_pipeline(self._lang), open_store(self._kb, self._reading)
        docs = list(read_docs(self._labelled, nlp, kb=DiskKB(nlp.vocab, store=store)))
        if any(OWN_KB in doc.user_data for doc in docs):
            raise He2eelError(
                f"The texts of {self._labelled} name their own tables, and fine-tune takes one. "
                "Use `he2eel train configs/fine-tune.cfg`."
            )
        rejected = {link.kb_id for doc in docs for link in rejected_in(doc)}
        ids = {*linked_ids(docs), *rejected} - {NIL}
        if not store.numbers_of(ids) and (ids or not any(map(has_verdicts, docs))):
            raise He2eelError(
                f"None of the texts of {self._labelled} links to an id of {self._kb}. "
                "Check the ids, or label more texts."
            )
        self._index_once(store, len(linked_ids(docs)))
        rest, held_out = split(docs, lambda doc: store.has_counted(doc.text))
        self._output.mkdir(parents=True, exist_ok=True)
        with _privately():
            replace_text(self._mark, self._inputs_digest())
            _remove(self._trial)
            if held_out and store.numbers_of(linked_ids(rest)):
                write_doc_bin(held_out, self._trial / _DEV)
                _write_training_data(rest, store, self._trial)
            _write_training_data(docs, store, self._data)

    def _index_once(self, store: Store, n_linked: int) -> None:
        """A large table's index serves all its copies, if their texts change few of its rows."""
        pretrained = self._config()["components"]["he2eel"]["pretrained"]
        if pretrained and n_linked <= min(_MOST_CHANGED, _CHANGED_SHARE * len(store)):
            nlp, linker = self._load(pretrained)
            linker.set_kb(DiskKB(nlp.vocab, store=store))
            linker.entity_vectors()

    def _tried(self) -> tuple[Verdict, Choices]:
        """Runs what is left of the trial. Its pipelines are deleted once they have served."""
        trial = self._trial
        if not self._outcome.exists():
            _say("A trial, on part of the texts.")
            config = self._config(train=trial / _TRAIN, dev=trial / _DEV, kb=trial / _KB)
            log = train(config, trial, gpu_id=self._gpu_id, resume=True)
            with warnings.catch_warnings(action="ignore"):
                verdict = self._judge(config["components"]["he2eel"]["pretrained"] or STARTER)
                choices = self._choose(log, read_plan(config.interpolate()).best)
            outcome = {"verdict": verdict._asdict(), "choices": choices._asdict()}
            replace_text(self._outcome, json.dumps(outcome, default=asdict))
        for name in (_BEST, _LAST, _KB):
            _remove(trial / name)
        saved = json.loads(self._outcome.read_text(encoding="utf-8"))
        tuning = Tuning.from_dict(saved["choices"].pop("tuning"))
        return Verdict(**saved["verdict"]), Choices(**saved["choices"], tuning=tuning)

    def _judge(self, starter: str) -> Verdict:
        """Scores only what the held-out texts had no say in, and writes the page of its errors.

        That is the trial's last epoch, uncalibrated, with the starter's threshold and reviser.
        """
        nlp, linker = self._load(self._trial / _LAST)
        rest, held_out = (list(read_docs(self._trial / name, nlp)) for name in (_TRAIN, _DEV))
        table = open_store(self._kb, self._reading)
        old_nlp, old_linker = self._load(starter)
        old_linker.set_kb(DiskKB(old_nlp.vocab, store=table))
        before = predict(old_nlp, old_linker, held_out)
        linker.tuning = old_linker.tuning.uncalibrated()
        predictions = predict_with_links(nlp, linker, held_out)
        after = [example for example, _ in predictions]

        kb = DiskKB(nlp.vocab, store=Store.open(self._trial / _KB))
        mistakes, seen = find_mistakes(nlp, linker, predictions), counted_ids(kb, after)
        title = f"A trial on {len(rest)} texts, scored on {len(held_out)} others"
        with _privately():
            replace_text(self._report, render_report(after, mistakes, seen, title=title))
        settings = MatchedCorpus(table, nlp, rest).best_settings()
        settings = settings._replace(corpus_weight=_CORPUS_WEIGHT)
        dictionary = MatchedCorpus(kb.store, nlp, held_out).score(settings)["f1"]
        return Verdict.of(dictionary, before, after)

    def _choose(self, log: Log, best: BestEpoch) -> Choices:
        nlp, linker = self._load(self._trial / _BEST)
        n_links = sum(len(in_kb(mentions_of(doc))) for doc in read_docs(self._trial / _DEV, nlp))
        return Choices.made_in(log, linker.tuning, best.least_f1(log[-1]["link_f"], n_links))

    def _load(self, model: Path | str) -> tuple[Language, Linker]:
        lang = self._lang if model == STARTER else None
        return load_pipeline(str(model), kb=None, inference=None, gpu_id=self._gpu_id, lang=lang)


def _write_training_data(docs: Sequence[Doc], store: Store, folder: Path) -> None:
    write_doc_bin(docs, folder / _TRAIN)
    with store.edit() as writer:
        count_corpus(store, writer, folder / _TRAIN)
    store.save(folder / _KB)


@contextmanager
def _privately() -> Iterator[None]:
    """What is made meanwhile holds the user's texts, so only they may read it."""
    usual = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(usual)


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
