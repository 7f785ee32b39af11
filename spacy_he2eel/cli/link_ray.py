"""he2eel link-ray"""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import (
    ColumnOption,
    InferenceOption,
    KbOption,
    ModelOption,
    ReadingOption,
    StarterLangOption,
)
from spacy_he2eel.errors import He2eelError

_FORMATS = {".jsonl", ".parquet"}


def link_ray(
    inputs: Annotated[list[Path], typer.Argument(help="JSONL or Parquet files, or their folders.")],
    output: Annotated[Path, typer.Option(help="A new or empty folder for the linked shards.")],
    model: ModelOption = "starter",
    lang: StarterLangOption = None,
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    inference: InferenceOption = None,
    address: Annotated[
        str | None, typer.Option(help="The cluster to join. Default: start Ray on this machine.")
    ] = None,
    actors: Annotated[
        int | None, typer.Option(min=1, help="Copies of the pipeline. Default: as many as fit.")
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Give each actor a GPU.")] = False,
) -> None:
    """Link sharded files on Ray Data, on this machine or a cluster."""
    from spacy_he2eel.pipeline.loading import require_pipeline
    from spacy_he2eel.pipeline.starter import STARTER

    shards = _shards(inputs)
    require_pipeline(model)
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise He2eelError(f"--output must be a new or empty folder, and {output} is not.")
    if not (find_spec("ray") and find_spec("pyarrow")):
        raise He2eelError("link-ray needs Ray Data. Install spacy-he2eel with its `ray` extra.")
    if address is None:
        # Ray reads this on import. Without it, on Linux too, it swaps 127.0.0.1 for the machine's
        # network address, where anyone could send it work.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.jobs.on_ray import Job, link_shards

    # An actor has another working directory.
    model = str(Path(model).resolve()) if Path(model).is_dir() and model != STARTER else model
    job = Job(model, kb and kb.resolve(), inference, gpu, Reading.of_flags(column, kb_option), lang)
    output.mkdir(parents=True, exist_ok=True)
    link_shards(shards, output.resolve(), job, address=address, n_actors=actors)
    (output / "_SUCCESS").touch()
    print(f"Wrote {output}")


def _shards(inputs: list[Path]) -> list[Path]:
    from spacy_he2eel.formats.lines import format_suffix, require_file

    shards = []
    for path in inputs:
        if not path.is_dir():
            require_file(path)
            shards.append(path)
            continue
        files = list(_files_in(path))
        if not files:
            raise He2eelError(f"{path} holds no files.")
        shards += files
    for shard in shards:
        kind = format_suffix(shard)
        is_packed_parquet = kind == ".parquet" != shard.suffix.lower()
        if kind not in _FORMATS & {format_suffix(shards[0])} or is_packed_parquet:
            raise He2eelError(f"The inputs must be all .jsonl or all .parquet, unlike {shard}.")
    # A link keeps its own name, which tells its format.
    return list({shard.resolve(): shard.absolute() for shard in shards}.values())


def _files_in(folder: Path) -> Iterator[Path]:
    """Spark and others leave _SUCCESS, _temporary and .part.crc beside their shards."""
    for path in sorted(folder.glob("[!._]*")):
        yield from _files_in(path) if path.is_dir() else [path]
