"""he2eel why"""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import (
    ColumnOption,
    GpuOption,
    KbOption,
    ModelOption,
    ReadingOption,
    StarterLangOption,
    TypeOption,
)


def why(
    text: Annotated[str, typer.Argument(help="The text, a file that holds it, or - for stdin.")],
    mention: Annotated[str, typer.Option(help="The words of the text to ask about.")],
    id: Annotated[str | None, typer.Option(help="The entity that you expected, or NIL.")] = None,
    occurrence: Annotated[
        int, typer.Option(min=1, help="Which one is meant, where the words stand more than once.")
    ] = 1,
    model: ModelOption = "starter",
    lang: StarterLangOption = None,
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    type: TypeOption = None,
    gpu_id: GpuOption = -1,
) -> None:
    """Say why some words get their link, or none, and what would change that."""
    from spacy_he2eel.formats.lines import STDIN, refuse
    from spacy_he2eel.formats.outputs.linked import rounded
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.formats.texts import InputForm, read_inputs
    from spacy_he2eel.pipeline.loading import load_pipeline
    from spacy_he2eel.pipeline.why.inquiry import Question, find_mention
    from spacy_he2eel.tokenizing import make_doc

    reading = Reading.of_flags(column, kb_option)
    nlp, linker = load_pipeline(
        model, kb=kb, inference=None, gpu_id=gpu_id, reading=reading, lang=lang
    )
    if type:
        linker.configure(types=type)
    # Unlike Path's, this function takes a name that is too long for a file.
    if text == STDIN or os.path.isfile(text):  # noqa: PTH113
        records = read_inputs(Path(text), InputForm("text", None), refuse, max_chars=nlp.max_length)
        text = "".join(record["text"] for record in records)
    question = Question(*find_mention(text, mention, occurrence), id)
    (answer,) = linker.answer(nlp(make_doc(nlp, text)), [question])
    print(json.dumps(rounded(answer), indent=2, ensure_ascii=False))
