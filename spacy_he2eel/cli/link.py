"""he2eel link"""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from spacy_he2eel.cli.options import (
    ColumnOption,
    GpuOption,
    InferenceOption,
    KbOption,
    ModelOption,
    ReadingOption,
    UrlOption,
)
from spacy_he2eel.errors import He2eelError

_SOME_WERE_SKIPPED = 3  # 1 is for a job that failed, and 2 for a wrong option.


def link(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(help="Text or JSONL files, or folders. With none, or -, standard input."),
    ] = None,
    model: ModelOption = "starter",
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    inference: InferenceOption = None,
    input_format: Annotated[
        Literal["text", "lines", "jsonl"] | None,
        typer.Option(help="One document a file, one a line, or JSONL. Default: by the extension."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            help="A .jsonl, .csv, .ttl (NIF), .spacy or .html file. Default: print JSONL."
        ),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add the order of the decisions, and their candidates."),
    ] = False,
    url_template: UrlOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted job, if there is one.")
    ] = False,
    n_process: Annotated[int, typer.Option(min=1, help="Worker processes.")] = 1,
    gpu_id: GpuOption = -1,
) -> None:
    """Find the mentions in texts, and link them to a KB."""
    from spacy_he2eel.formats.lines import STDIN
    from spacy_he2eel.formats.texts import input_files
    from spacy_he2eel.kb.urls import check_template

    if not inputs and sys.stdin.isatty():
        raise He2eelError("Name the files or folders to link, or pipe text in.")
    files = input_files(inputs or [Path(STDIN)])
    for path in (*files, *filter(None, [kb])):
        if output is not None and output.exists() and path.exists() and output.samefile(path):
            raise He2eelError(f"--output would overwrite the input {path}.")
    if url_template is not None:
        check_template(url_template)
    if resume and output is None:
        raise He2eelError("--resume needs the --output of the job that was interrupted.")

    from spacy_he2eel.formats.outputs.linked import Target, choose_writer
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.jobs.link import LinkJob
    from spacy_he2eel.jobs.progress import fingerprint
    from spacy_he2eel.pipeline.loading import load_pipeline

    write = choose_writer(output)
    reading = Reading.of_flags(column, kb_option)
    nlp, linker = load_pipeline(model, kb=kb, inference=inference, gpu_id=gpu_id, reading=reading)
    if n_process > 1 and linker.agent.device.type != "cpu":
        raise He2eelError("Workers cannot share a GPU. Leave out --n-process, or use link-ray.")
    job = LinkJob(
        nlp, linker, Target(output, url_template or linker.url_template, explain), n_process
    )
    options = {
        "model": [model if model == "starter" else fingerprint(Path(model)), nlp.meta["version"]],
        "kb": kb and "".join([fingerprint(kb), *reading.columns, *reading.options]),
        "inference": linker.settings.inference,
        "explain": explain,
    }
    job.run(files, input_format, write, options, resume=resume)
    if job.n_skipped:
        print(
            f"{job.n_skipped} bad record(s) or file(s) were skipped, and the rest linked.",
            file=sys.stderr,
        )
        raise typer.Exit(_SOME_WERE_SKIPPED)
