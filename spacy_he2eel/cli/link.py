"""he2eel link"""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from spacy_he2eel.cli.options import GpuOption, InferenceOption, KbOption, ModelOption, UrlOption
from spacy_he2eel.errors import He2eelError

# Small, so that the first results come soon.
_BATCH_DOCS = 64


def link(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(help="Text or JSONL files, or folders. With none, or -, standard input."),
    ] = None,
    model: ModelOption = "starter",
    kb: KbOption = None,
    inference: InferenceOption = None,
    input_format: Annotated[
        Literal["text", "lines", "jsonl"] | None,
        typer.Option(help="One document a file, one a line, or JSONL. Default: by the extension."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(help="A .jsonl, .csv, .spacy or .html file. Default: print JSONL."),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add the order of the decisions, and their candidates."),
    ] = False,
    url_template: UrlOption = None,
    n_process: Annotated[int, typer.Option(min=1, help="Worker processes.")] = 1,
    gpu_id: GpuOption = -1,
) -> None:
    """Find the mentions in texts, and link them to a KB."""
    from spacy_he2eel.formats.lines import STDIN
    from spacy_he2eel.formats.link_inputs import input_files, read_inputs
    from spacy_he2eel.kb.urls import check_template

    if not inputs and sys.stdin.isatty():
        raise He2eelError("Name the files or folders to link, or pipe text in.")
    files = input_files(inputs or [Path(STDIN)])
    for path in (*files, *filter(None, [kb])):
        if output is not None and output.exists() and path.exists() and output.samefile(path):
            raise He2eelError(f"--output would overwrite the input {path}.")
    if url_template is not None:
        check_template(url_template)

    from tqdm import tqdm

    from spacy_he2eel.formats.link_outputs import Linked, Target, choose_writer
    from spacy_he2eel.pipeline.loading import load_pipeline

    write = choose_writer(output)
    nlp, linker = load_pipeline(model, kb=kb, inference=inference, gpu_id=gpu_id)
    if n_process > 1 and linker.agent.device.type != "cpu":
        raise He2eelError("Workers cannot share a GPU. Leave out --n-process, or use link-ray.")
    linker.entity_memory()  # Once, before any worker starts.
    texts = (
        (record["text"], record)
        for path in files
        for record in read_inputs(path, input_format, max_chars=nlp.max_length)
    )
    docs = nlp.pipe(texts, as_tuples=True, n_process=n_process, batch_size=_BATCH_DOCS)
    results = (Linked(r, doc, linker.explain(doc) if explain else None) for doc, r in docs)
    target = Target(output, url_template or linker.url_template, explain)
    # On a terminal, printed results are their own progress, and a bar would garble them.
    is_quiet = output is None and sys.stdout.isatty()
    write(tqdm(results, unit=" docs", delay=1, mininterval=1, disable=is_quiet), target)
