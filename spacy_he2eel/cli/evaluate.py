"""he2eel evaluate"""

import json
from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import (
    ColumnOption,
    GpuOption,
    InferenceOption,
    KbOption,
    ReadingOption,
    SplitOption,
    StarterLangOption,
)
from spacy_he2eel.cli.overwriting import refuse_to_overwrite
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replace_text


def evaluate(
    model: Annotated[str, typer.Argument(help="A pipeline's folder or package name, or starter.")],
    data: Annotated[Path, typer.Argument(help="Labelled text, in any format that convert reads.")],
    lang: StarterLangOption = None,
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    inference: InferenceOption = None,
    candidates: Annotated[str | None, typer.Option(help="all, aliases or vectors.")] = None,
    mentions: Annotated[
        str | None, typer.Option(help="detect, or given: link the labelled spans alone.")
    ] = None,
    train: Annotated[
        Path | None,
        typer.Option(help="The training text, to score its entities apart from the others."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the scores to this file.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page of the errors.")] = None,
    split: SplitOption = None,
    gpu_id: GpuOption = -1,
) -> None:
    """Print InKB micro-F1, mention F1, disambiguation accuracy and calibration error as JSON."""
    from spacy_he2eel.evaluation.mistakes import find_mistakes
    from spacy_he2eel.evaluation.prediction import predict_with_links
    from spacy_he2eel.evaluation.report import render_report
    from spacy_he2eel.evaluation.scores import all_scores, counted_ids, linked_ids
    from spacy_he2eel.formats.corpora.corpus import read_docs
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.kb import DiskKB
    from spacy_he2eel.pipeline.loading import load_pipeline

    refuse_to_overwrite([output, report], [data, train, kb])
    reading = Reading.of_flags(column, kb_option)
    nlp, linker = load_pipeline(
        model, kb=kb, inference=inference, gpu_id=gpu_id, reading=reading, lang=lang
    )
    if candidates is not None:
        linker.configure(candidates=candidates)
    if mentions is not None:
        linker.configure(mentions=mentions)
    disk_kb = linker.kb if isinstance(linker.kb, DiskKB) else None
    references = list(read_docs(data, nlp, kb=disk_kb, split=split))
    if not references:
        raise He2eelError(f"{data} holds no documents.")
    trained_on = linked_ids(read_docs(train, nlp, kb=disk_kb, split="train")) if train else None
    predictions = predict_with_links(nlp, linker, references)
    examples = [example for example, _ in predictions]
    seen = counted_ids(disk_kb, examples) if trained_on is None else trained_on
    scores = json.dumps(all_scores(examples, seen) | linker.score(examples), indent=2)
    print(scores, flush=True)
    if output is not None:
        replace_text(output, scores + "\n")
    if report is not None:
        mistakes = find_mistakes(nlp, linker, predictions)
        replace_text(report, render_report(examples, mistakes, seen, title=f"{model} on {data}"))
