"""What a model's reader gains, against the same model without it."""

import json
import time
from pathlib import Path

import typer
from significance import count_by_document, paired_difference, score_of

from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.evaluation.scores import counted_ids, split_by_seen
from spacy_he2eel.pipeline.examples import read_examples
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.training.tuning import tune_and_predict


def main(model: Path, dev: Path, test: Path | None = None) -> None:
    """Each side is tuned on DEV, and scored there or on --test."""
    counts, figures = {}, {}
    for side in ("read", "unread"):
        nlp, linker = load_pipeline(str(model), kb=None, inference=None, gpu_id=-1)
        if side == "unread":
            linker.agent.low_level.reader = None
        examples, started = list(read_examples(str(dev), "dev", nlp)), time.process_time()
        linked = tune_and_predict(nlp, linker, examples)
        seconds = time.process_time() - started
        if test:
            references = [example.reference for example in read_examples(str(test), "test", nlp)]
            linked = predict(nlp, linker, references)
        counts[side] = count_by_document(linked)[None]
        unseen = split_by_seen(linked, counted_ids(linker.kb, linked) or ())["unseen"].fscore
        figures[side] = {"f": score_of(counts[side]), "unseen_f": 100 * unseen, "seconds": seconds}
    gain = paired_difference(counts["read"], counts["unread"])
    print(json.dumps(figures | {"gain": gain._asdict()}))


if __name__ == "__main__":
    typer.run(main)
