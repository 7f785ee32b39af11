"""he2eel evaluate"""

import json
from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import GpuOption, InferenceOption, KbOption
from spacy_he2eel.errors import He2eelError


def evaluate(
    model: Annotated[str, typer.Argument(help="A trained pipeline's folder or package name.")],
    data: Annotated[Path, typer.Argument(help="Labelled text: .spacy, JSONL or PubTator.")],
    kb: KbOption = None,
    inference: InferenceOption = None,
    candidates: Annotated[str | None, typer.Option(help="all, aliases or vectors.")] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the scores to this file.")] = None,
    gpu_id: GpuOption = -1,
) -> None:
    """Print InKB micro-F1, mention F1 and disambiguation accuracy as JSON."""
    from spacy_he2eel.evaluation.prediction import predict
    from spacy_he2eel.formats.corpus import read_docs
    from spacy_he2eel.kb import DiskKB
    from spacy_he2eel.pipeline.loading import load_pipeline

    nlp, linker = load_pipeline(model, kb=kb, inference=inference, gpu_id=gpu_id)
    if candidates is not None:
        linker.configure(candidates=candidates)
    references = list(read_docs(data, nlp, kb=linker.kb if isinstance(linker.kb, DiskKB) else None))
    if not references:
        raise He2eelError(f"{data} holds no documents.")
    scores = json.dumps(linker.score(predict(nlp, linker, references)), indent=2)
    print(scores)
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(scores + "\n", encoding="utf-8")
