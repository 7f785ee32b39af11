"""he2eel link-ray"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import InferenceOption, KbOption
from spacy_he2eel.errors import He2eelError

_FORMATS = {".jsonl", ".parquet"}


def link_ray(
    inputs: Annotated[list[Path], typer.Argument(help="JSONL or Parquet files, or their folders.")],
    model: Annotated[str, typer.Option(help="A trained pipeline's folder or package name.")],
    output: Annotated[Path, typer.Option(help="A new or empty folder for the linked shards.")],
    kb: KbOption = None,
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

    shards = _shards(inputs)
    require_pipeline(model)
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise He2eelError(f"--output must be a new or empty folder, and {output} is not.")
    if not (find_spec("ray") and find_spec("pyarrow")):
        raise He2eelError("link-ray needs Ray Data. Install spacy-he2eel with its `ray` extra.")
    from spacy_he2eel.pipeline.on_ray import Job, link_shards

    # An actor has another working directory.
    model = str(Path(model).resolve()) if Path(model).is_dir() else model
    job = Job(model, kb and kb.resolve(), inference, use_gpu=gpu)
    link_shards(shards, output.resolve(), job, address=address, n_actors=actors)
    print(f"Wrote {output}")


def _shards(inputs: list[Path]) -> list[Path]:
    from spacy_he2eel.formats.lines import format_suffix, require_file

    shards = []
    for path in inputs:
        if not path.is_dir():
            require_file(path)
            shards.append(path)
            continue
        # Spark and others leave files such as _SUCCESS and .part.crc beside their shards.
        files = sorted(f for f in path.rglob("[!._]*") if f.is_file())
        if not files:
            raise He2eelError(f"{path} holds no files.")
        shards += files
    for shard in shards:
        if format_suffix(shard) not in _FORMATS & {format_suffix(shards[0])}:
            raise He2eelError(f"The inputs must be all .jsonl or all .parquet, unlike {shard}.")
    return list(dict.fromkeys(shard.resolve() for shard in shards))
