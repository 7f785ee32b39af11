"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from spacy_he2eel.errors import He2eelError

_SOME_WERE_SKIPPED = 3  # 1 is for a job that failed, and 2 for a wrong option.

ModelOption = Annotated[
    str, typer.Option(help="A trained pipeline's folder or package name, or starter.")
]
UrlOption = Annotated[
    str | None, typer.Option(help="Where an entity's page is, such as https://example.org/{id}.")
]
KbOption = Annotated[
    Path | None, typer.Option(help="A KB folder or entity table, in place of the model's own.")
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD=COLUMN",
        help="Read a field of the entity table from the column of this name or, with no header, "
        "this number. May be repeated.",
    ),
]
ReadingOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="How to read the entity table: separator, merge, skip_bad_rows, language or branch. "
        "May be repeated.",
    ),
]
SplitOption = Annotated[
    Literal["train", "dev", "test"] | None,
    typer.Option(help="The part to read, where the file is AIDA's TSV and holds several."),
]
InferenceOption = Annotated[str | None, typer.Option(help="hierarchical or pipeline.")]
GpuOption = Annotated[int, typer.Option(help="The GPU to use, or -1 to leave it to the config.")]
ProcessOption = Annotated[int, typer.Option(min=1, help="Worker processes.")]
ResumeOption = Annotated[
    bool, typer.Option("--resume", help="Go on with an interrupted job, if there is one.")
]
TypeOption = Annotated[
    list[str] | None, typer.Option(help="Link only to entities of this type. May be repeated.")
]
LangOption = Annotated[str, typer.Option(help="Language code of the spaCy tokenizer.")]
StarterLangOption = Annotated[
    str | None,
    typer.Option(help="The texts' language for the starter, such as de. Default: en."),
]


def require_output_to_resume(resume: bool, output: Path | None) -> None:
    """Raise He2eelError if --resume was passed without --output."""
    if resume and output is None:
        raise He2eelError("--resume needs the --output of the job that was interrupted.")


def report_skipped(count: int) -> None:
    """If any bad records were skipped, print their `count` and exit with status 3."""
    if count:
        print(f"{count} bad record(s) or file(s) were skipped, as named above.", file=sys.stderr)
        raise typer.Exit(_SOME_WERE_SKIPPED)
