"""he2eel match"""

from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import (
    ColumnOption,
    GpuOption,
    KbOption,
    ModelOption,
    ProcessOption,
    ReadingOption,
    ResumeOption,
    StarterLangOption,
    TypeOption,
    report_skipped,
    require_output_to_resume,
)
from spacy_he2eel.cli.overwriting import refuse_to_overwrite
from spacy_he2eel.errors import He2eelError


def match(
    file: Annotated[
        Path,
        typer.Argument(help="A table, a folder of them, or a name on each line. - is stdin."),
    ],
    text_column: Annotated[str | None, typer.Option(help="The table's column of names.")] = None,
    context_column: Annotated[
        list[str] | None,
        typer.Option(help="A column that tells namesakes apart, such as a city. May be repeated."),
    ] = None,
    model: ModelOption = "starter",
    lang: StarterLangOption = None,
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    type: TypeOption = None,
    allow_nil: Annotated[
        bool, typer.Option(help="Without it, every name gets its best candidate, however poor.")
    ] = True,
    output: Annotated[
        Path | None, typer.Option(help="A .csv, .parquet or .jsonl file. Default: print JSONL.")
    ] = None,
    resume: ResumeOption = False,
    n_process: ProcessOption = 1,
    gpu_id: GpuOption = -1,
) -> None:
    """Link a list or a column of names, with no text around them, to a KB."""
    from spacy_he2eel.formats.lines import JSONL_SUFFIXES, format_suffix
    from spacy_he2eel.formats.outputs.sheets import check_sheet
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.formats.text_columns import BINARY_TABLE_SUFFIXES, TEXT_TABLE_SUFFIXES
    from spacy_he2eel.formats.texts import InputForm, input_files

    tables = (*TEXT_TABLE_SUFFIXES, *BINARY_TABLE_SUFFIXES, *JSONL_SUFFIXES, ".json")
    if text_column is None and (context_column or file.is_dir() or format_suffix(file) in tables):
        raise He2eelError(f"Say which column of {file} holds the names, with --text-column.")
    if output is not None:
        if output.is_dir() or format_suffix(output) not in (".csv", ".parquet", *JSONL_SUFFIXES):
            raise He2eelError(f"--output must be a .csv, .parquet or .jsonl file, unlike {output}.")
        check_sheet(output)
    files = input_files([file], InputForm("lines", text_column))
    refuse_to_overwrite([output], [*files, kb])
    require_output_to_resume(resume, output)

    from spacy_he2eel.jobs.match import MatchJob
    from spacy_he2eel.jobs.progress import model_and_kb
    from spacy_he2eel.pipeline.loading import load_pipeline

    job, reading = (
        MatchJob(files, text_column, context_column or ()),
        Reading.of_flags(column, kb_option),
    )
    nlp, linker = load_pipeline(
        model, kb=kb, inference=None, gpu_id=gpu_id, reading=reading, lang=lang
    )
    if type:
        linker.configure(types=type)
    if n_process > 1 and linker.agent.device.type != "cpu":
        raise He2eelError("Workers cannot share a GPU. Leave out --n-process.")
    options = {**model_and_kb(model, nlp, kb, reading), "type": type}
    job.run(linker, output, options, allow_nil=allow_nil, n_process=n_process, resume=resume)
    report_skipped(job.n_skipped)
