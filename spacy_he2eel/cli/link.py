"""he2eel link"""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from spacy_he2eel.cli.options import GpuOption, InferenceOption, KbOption
from spacy_he2eel.errors import He2eelError


def link(
    inputs: Annotated[list[Path], typer.Argument(help="Text or JSONL files; - is standard input.")],
    model: Annotated[str, typer.Option(help="A trained pipeline's folder or package name.")],
    kb: KbOption = None,
    inference: InferenceOption = None,
    input_format: Annotated[
        Literal["text", "lines", "jsonl"] | None,
        typer.Option(help="One document a file, one a line, or JSONL. Default: by the extension."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write the JSONL to this file.")] = None,
    n_process: Annotated[int, typer.Option(min=1, help="Worker processes.")] = 1,
    gpu_id: GpuOption = -1,
) -> None:
    """Link texts, and print one JSON line for each."""
    from tqdm import tqdm

    from spacy_he2eel.formats.lines import STDIN, require_file
    from spacy_he2eel.formats.linked import linked_record, read_inputs
    from spacy_he2eel.pipeline.loading import load_pipeline

    for path in inputs:
        if str(path) != STDIN:
            require_file(path)
            if output is not None and output.exists() and output.samefile(path):
                raise He2eelError(f"--output would overwrite the input {path}.")
    nlp, linker = load_pipeline(model, kb=kb, inference=inference, gpu_id=gpu_id)
    if n_process > 1 and linker.agent.device.type != "cpu":
        raise He2eelError("Workers cannot share a GPU. Leave out --n-process, or use link-ray.")
    linker.entity_memory()  # Once, before any worker starts.
    texts = (
        (record["text"], record)
        for path in inputs
        for record in read_inputs(path, input_format, max_chars=nlp.max_length)
    )
    linked = nlp.pipe(texts, as_tuples=True, n_process=n_process)
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
    with nullcontext(sys.stdout.buffer) if output is None else output.open("wb") as file:
        for doc, record in tqdm(linked, unit=" docs", leave=False, disable=None):
            line = json.dumps(linked_record(record, doc), ensure_ascii=False)
            file.write(f"{line}\n".encode())
