"""Around the training loop, for `he2eel fine-tune`: its data before, and a comparison after."""

import sys
from pathlib import Path

import spacy

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evaluation.dictionary import run_baseline
from spacy_he2eel.evaluation.mistakes import find_mistakes
from spacy_he2eel.evaluation.prediction import predict, predict_with_links
from spacy_he2eel.evaluation.report import render_report
from spacy_he2eel.evaluation.scores import counted_ids
from spacy_he2eel.files import replace_text
from spacy_he2eel.formats.corpora.corpus import hold_out, read_docs
from spacy_he2eel.formats.corpora.doc_bin import write_doc_bin
from spacy_he2eel.formats.tables.kb_files import count_corpus, open_store
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.starter import STARTER
from spacy_he2eel.training.checkpoints import digest_of

# A copy of configs/fine-tune.cfg, which is not installed.
CONFIG = Path(__file__).with_name("fine-tune.cfg")
_LINKS_TO_JUDGE_BY = 100


class FineTuning:
    def __init__(self, labelled: Path, kb: Path, reading: Reading, output: Path) -> None:
        self._labelled, self._kb, self._reading, self._output = labelled, kb, reading, output
        self.paths = {
            "train": output / "data" / "train.spacy",
            "dev": output / "data" / "dev.spacy",
            "kb": output / "data" / "kb",
        }
        self._best, self._report = output / "model-best", output / "errors.html"
        self._mark = output / "data" / ".fine-tune"  # Tells our files from a user's own.
        self._sources = labelled.expanduser().resolve(), kb.expanduser().resolve()

    def require_room(self, *, resume: bool) -> None:
        others = (self._output / name for name in ("model-last", "log.jsonl"))
        for path in (*self.paths.values(), self._best, self._report, *others):
            holds_input = any(source.is_relative_to(path.resolve()) for source in self._sources)
            if holds_input or (path.exists() and not self._mark.exists()):
                raise He2eelError(f"{path} would be overwritten. Choose another --output.")
        if self._best.exists() and not resume:
            raise He2eelError(
                f"{self._output} holds an earlier run. Pass --resume to go on with it, or choose "
                "another --output."
            )

    def inputs_digest(self) -> str:
        files = (file for path in self._sources for file in (path, *sorted(path.rglob("[!.]*"))))
        return digest_of(repr(self._reading), files)

    def prepare(self) -> None:
        """Every fifth text is held out, and the mentions of the rest go into a copy of the KB."""
        nlp, store = spacy.blank("en"), open_store(self._kb, self._reading)
        docs = read_docs(self._labelled, nlp, kb=DiskKB(nlp.vocab, store=store))
        parts = dict(zip(("train", "dev"), hold_out(docs, self._labelled), strict=True))
        for role, which in (("train", "training texts"), ("dev", "held-out texts, every fifth,")):
            if not store.numbers_of(id for doc in parts[role] for _, id in in_kb(mentions_of(doc))):
                raise He2eelError(
                    f"None of the {which} of {self._labelled} links to an id of {self._kb}. "
                    "Check the ids, or label more texts."
                )
        replace_text(self._mark, "")
        for role, part in parts.items():
            write_doc_bin(part, self.paths[role])
        with store.edit() as writer:
            count_corpus(store, writer, self.paths["train"])
        store.save(self.paths["kb"])

    def compare(self, gpu_id: int) -> dict[str, float]:
        """F1 on the held-out texts. It also writes the page of the new pipeline's errors."""
        best, report = self._best, self._report
        nlp, linker = load_pipeline(str(best), kb=None, inference=None, gpu_id=gpu_id)
        dev = list(read_docs(self.paths["dev"], nlp))
        predictions = predict_with_links(nlp, linker, dev)
        examples = [example for example, _ in predictions]
        kb = DiskKB(nlp.vocab, store=Store.open(self.paths["kb"]))
        mistakes, seen = find_mistakes(nlp, linker, predictions), counted_ids(kb, examples)
        title = f"{best} on {self.paths['dev']}"
        replace_text(report, render_report(examples, mistakes, seen, title=title))
        before = load_pipeline(
            STARTER, kb=self._kb, inference=None, gpu_id=gpu_id, reading=self._reading
        )
        scores = {
            "dictionary": run_baseline(kb.store, nlp, dev=dev, data=dev)["dev"]["f1"],
            "starter": linker.score(predict(*before, dev))["link_f"] or 0.0,
            "fine_tuned": linker.score(examples)["link_f"] or 0.0,
        }
        print(
            f"The pipeline is {best}. Its errors on {len(dev)} held-out text(s) are in {report}.",
            file=sys.stderr,
        )
        if (n_links := sum(len(in_kb(mentions_of(doc))) for doc in dev)) < _LINKS_TO_JUDGE_BY:
            print(
                f"They have only {n_links} link(s), so these scores are rough, and may hide a "
                "gain. `he2eel evaluate` on more labelled text tells better.",
                file=sys.stderr,
            )
        return {name: round(score, 4) for name, score in scores.items()}
