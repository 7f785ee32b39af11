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
    ProcessOption,
    ReadingOption,
    ResumeOption,
    StarterLangOption,
    TypeOption,
    UrlOption,
    report_skipped,
    require_output_to_resume,
)
from spacy_he2eel.cli.overwriting import refuse_to_overwrite
from spacy_he2eel.errors import He2eelError


def link(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(help="Text, JSONL or tables, or folders. With none, or -, standard input."),
    ] = None,
    model: ModelOption = "starter",
    lang: StarterLangOption = None,
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    inference: InferenceOption = None,
    input_format: Annotated[
        Literal["text", "lines", "jsonl"] | None,
        typer.Option(help="One document a file, one a line, or JSONL. Default: by the extension."),
    ] = None,
    text_column: Annotated[
        str | None, typer.Option(help="Read tables, with a document in this column of each row.")
    ] = None,
    type: TypeOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            help="A .jsonl, .csv, .parquet, .ttl (NIF), .spacy, .html or .json (Label Studio) "
            "file. Default: print JSONL."
        ),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add each decision's candidates, and why it was made."),
    ] = False,
    url_template: UrlOption = None,
    resume: ResumeOption = False,
    n_process: ProcessOption = 1,
    gpu_id: GpuOption = -1,
) -> None:
    """Find the mentions in texts, and link them to a KB."""
    from spacy_he2eel.formats.lines import STDIN
    from spacy_he2eel.formats.texts import InputForm, input_files
    from spacy_he2eel.kb.urls import check_template

    if not inputs and sys.stdin.isatty():
        raise He2eelError("Name the files or folders to link, or pipe text in.")
    if text_column is not None and input_format is not None:
        raise He2eelError("--text-column reads tables by their extension. Drop --input-format.")
    form = InputForm(input_format, text_column)
    files = input_files(inputs or [Path(STDIN)], form)
    refuse_to_overwrite([output], [*files, kb])
    if url_template is not None:
        check_template(url_template)
    require_output_to_resume(resume, output)

    from spacy_he2eel.formats.outputs.label_studio import config_path
    from spacy_he2eel.formats.outputs.linked import Target, choose_writer, label_studio_tasks, page
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.jobs.link import LinkJob
    from spacy_he2eel.jobs.progress import model_and_kb
    from spacy_he2eel.pipeline.loading import load_pipeline

    write = choose_writer(output)
    if output is not None and write is label_studio_tasks:
        refuse_to_overwrite([config_path(output)], [*files, kb])
    reading = Reading.of_flags(column, kb_option)
    nlp, linker = load_pipeline(
        model, kb=kb, inference=inference, gpu_id=gpu_id, reading=reading, lang=lang
    )
    if n_process > 1 and linker.agent.device.type != "cpu":
        raise He2eelError("Workers cannot share a GPU. Leave out --n-process, or use link-ray.")
    if type:
        linker.configure(types=type)
    explain = explain or write in (label_studio_tasks, page)
    tables = files if text_column else ()
    url_template, spans_key = url_template or linker.url_template, linker.settings.spans_key
    job = LinkJob(nlp, linker, Target(output, url_template, explain, spans_key, tables), n_process)
    options = {
        **model_and_kb(model, nlp, kb, reading),
        "inference": linker.settings.inference,
        "explain": explain,
        "type": type,
    }
    job.run(files, form, write, options, resume=resume)
    report_skipped(job.n_skipped)
