"""Around the training loop, for `he2eel fine-tune`: its data before, and a comparison after."""

import sys
from importlib.metadata import version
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


class FineTuning:
    def __init__(self, labelled: Path, kb: Path, reading: Reading, output: Path) -> None:
        self._labelled, self._kb, self._reading, self._output = labelled, kb, reading, output
        self.paths = {
            "train": output / "data" / "train.spacy",
            "dev": output / "data" / "dev.spacy",
            "kb": output / "data" / "kb",
        }
        for source in (labelled.resolve(), kb.resolve()):
            for name in (*self.paths.values(), output / "model-best", output / "model-last"):
                if source.is_relative_to(name.resolve()):
                    raise He2eelError(f"{source} would be overwritten. Choose another --output.")
        self._stamp = output / "data" / "inputs.sha256"
        taken = [path for path in self.paths.values() if path.exists()]
        if taken and not self._stamp.exists():
            raise He2eelError(
                f"{taken[0]} is not from fine-tune, and would be overwritten. "
                "Choose another --output."
            )
        sources = labelled.expanduser(), kb.expanduser()
        files = [f for path in sources for f in (path, *sorted(path.rglob("[!.]*")))]
        self.inputs_digest = digest_of(f"{version('spacy-he2eel')} {reading}", files)

    def prepare(self) -> None:
        """Every fifth text is held out, and the mentions of the rest go into a copy of the KB."""
        is_there = all(path.exists() for path in (self._stamp, *self.paths.values()))
        if is_there and self._stamp.read_bytes() == self.inputs_digest.encode():
            return  # No two KB files are alike, so a new one would keep the last run from resuming.
        nlp, store = spacy.blank("en"), open_store(self._kb, self._reading)
        docs = read_docs(self._labelled, nlp, kb=DiskKB(nlp.vocab, store=store))
        parts = dict(zip(("train", "dev"), hold_out(docs, self._labelled), strict=True))
        for role, which in (("train", "training texts"), ("dev", "held-out texts, every fifth,")):
            if not store.numbers_of(id for doc in parts[role] for _, id in in_kb(mentions_of(doc))):
                raise He2eelError(
                    f"None of the {which} of {self._labelled} links to an id of {self._kb}. "
                    "Check the ids, or label more texts."
                )
        replace_text(self._stamp, "")
        for role, part in parts.items():
            write_doc_bin(part, self.paths[role])
        with store.edit() as writer:
            count_corpus(store, writer, self.paths["train"])
        store.save(self.paths["kb"])
        replace_text(self._stamp, self.inputs_digest)

    def compare(self, gpu_id: int) -> dict[str, float]:
        """F1 on the held-out texts. It also writes the page of the new pipeline's errors."""
        best, report = self._output / "model-best", self._output / "errors.html"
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
        return {name: round(score, 4) for name, score in scores.items()}
