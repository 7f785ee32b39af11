"""The reasons that `why` gives for the starter's errors, and whether its advice mends them."""

import json
import re
from collections import Counter
from pathlib import Path
from random import Random
from typing import Annotated

import typer
from spacy.training import Example

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.pipeline.why.inquiry import Question

_RULE = re.compile(r"dd “(.+)” to `(always|never)` for (.+)\.$")


def main(
    kb: Path,
    labelled: Path,
    follow: Annotated[int, typer.Option(help="On how many errors to try the last advice.")] = 50,
) -> None:
    """A missed link is asked about with its id, and any other wrong link with NIL."""
    nlp, linker = load_pipeline("starter", kb=kb, inference=None, gpu_id=-1)
    errors = []
    for example in predict(nlp, linker, list(read_docs(labelled, nlp, kb=linker.kb))):
        if questions := [q for q in _errors(example) if q.kb_id == "NIL" or q.kb_id in linker.kb]:
            answers = linker.answer(example.predicted, questions)
            errors += [(example.predicted, *pair) for pair in zip(questions, answers, strict=True)]
    followed = Counter[str]()
    for doc, question, _ in Random(0).sample(errors, min(follow, len(errors))):
        (before,) = linker.answer(doc, [question])  # Earlier advice may have mended it.
        last = before["message"].rpartition("dd “")[2]
        if before["kb_id"] == question.kb_id or not (rule := _RULE.match(f"dd “{last}")):
            followed["mended already" if before["kb_id"] == question.kb_id else "no rule"] += 1
            continue
        try:
            linker.kb.add(rule[3], **{rule[2]: rule[1]})
        except He2eelError:
            followed["refused"] += 1
            continue
        (after,) = linker.answer(doc, [question])
        same = all(after[key] == before[key] for key in ("kb_id", "message"))
        followed[
            "mended" if after["kb_id"] == question.kb_id else "same" if same else "changed"
        ] += 1
    reasons = Counter(answer["reason"] for *_, answer in errors)
    print(json.dumps({"errors": len(errors), "reasons": reasons, "followed": followed}))


def _errors(example: Example) -> list[Question]:
    gold, made = (in_kb(mentions_of(doc)) for doc in (example.reference, example.predicted))
    expected = {place: "NIL" for place, _ in made - gold} | dict(gold - made)
    return [Question(*place, kb_id) for place, kb_id in sorted(expected.items())]


if __name__ == "__main__":
    typer.run(main)
