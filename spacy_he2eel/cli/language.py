"""The --lang option, for commands that tokenize without a model."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from spacy_he2eel.errors import He2eelError

if TYPE_CHECKING:
    from spacy.language import Language

Lang = Annotated[str, Option(help="Language code of the spaCy tokenizer.")]


def blank_pipeline(lang: str) -> "Language":
    import spacy

    try:
        return spacy.blank(lang)
    except ImportError as error:
        raise He2eelError(f"--lang {lang}: {error}") from error
