"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from spacy_he2eel.errors import He2eelError

if TYPE_CHECKING:
    from spacy.language import Language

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
LangOption = Annotated[str, typer.Option(help="Language code of the spaCy tokenizer.")]


def blank_pipeline(lang: str) -> "Language":
    import spacy

    try:
        return spacy.blank(lang)
    except ImportError as error:
        raise He2eelError(f"--lang {lang}: {error}") from error
