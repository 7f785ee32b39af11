"""Linking sharded files on Ray Data. Importing this needs the `ray` extra."""

import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy
from ray.data.block import BlockAccessor
from ray.data.datasource import BlockBasedFileDatasink
from ray.data.exceptions import ExecutionTimeoutError

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import read_numbered_texts
from spacy_he2eel.formats.lines import format_suffix, place
from spacy_he2eel.formats.tables.reading import AS_IT_IS, Reading

_BATCH_DOCS = 256
# Ray would try a batch that kills every actor for ever.
_RETRIES = 3
_SPAN = pa.struct(
    {
        **dict.fromkeys(("start", "end"), pa.int64()),
        **dict.fromkeys(("kb_id", "label", "name"), pa.string()),
        "score": pa.float64(),
    }
)


@dataclass(frozen=True)
class Job:
    """What each actor loads. Its paths must lead to the same files on every machine."""

    model: str
    kb: Path | None
    inference: str | None
    use_gpu: bool
    reading: Reading = AS_IT_IS
    lang: str | None = None


def link_shards(
    shards: Sequence[Path], output: Path, job: Job, *, address: str | None, n_actors: int | None
) -> None:
    """Link the shards on Ray, into the folder `output`.

    The shards are all JSONL or all Parquet, and the output has the same format.

    Raises:
        He2eelError: Ray stopped.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        with _keeping_our_sigterm():
            _connect(address, n_actors)
        context = ray.data.DataContext.get_current()
        context.raise_original_map_exception = True
        context.enable_progress_bars = sys.stderr.isatty()
        options: dict[str, Any] = {
            "fn_constructor_args": (job,),
            "batch_format": "pyarrow",
            "batch_size": _BATCH_DOCS,
            "compute": ActorPoolStrategy(size=_pool_size(n_actors, job.use_gpu)),
            "num_cpus": 1,
            "max_task_retries": _RETRIES,
            "num_gpus": int(job.use_gpu),
        }
        paths = list(map(str, shards))
        if format_suffix(shards[0]) == ".parquet":
            rows = ray.data.read_parquet(paths, file_extensions=None, merge_schema=True)
            rows.map_batches(_ParquetLinker, **options).write_parquet(str(output))
        else:
            # Ray's JSON reader would force one schema on the users' other fields, its text reader
            # also ends a line at U+2028, and none unpacks .xz or .GZ.
            files = ray.data.from_items(paths, override_num_blocks=len(paths))
            lines = files.flat_map(_checked_lines)
            lines.map_batches(_JsonlLinker, **options).write_datasink(_JsonlSink(output))
    except (ray.exceptions.RayError, ExecutionTimeoutError) as error:
        # A task's error carries its cause. A dead actor's has it at the end of a traceback.
        cause: object = str(error).strip().splitlines()[-1]
        if isinstance(error, ray.exceptions.RayTaskError):
            cause = error.cause
        raise He2eelError(f"Ray stopped: {cause}") from error
    finally:
        # A stopped command kills what it started. Ray would leave its agents without a parent.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            ray.shutdown()


@contextmanager
def _keeping_our_sigterm() -> Iterator[None]:
    """As it starts, Ray installs a handler that only exits, with the status 15."""
    ours = signal.getsignal(signal.SIGTERM)
    try:
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, ours)
    except SystemExit:
        signal.raise_signal(signal.SIGTERM)
        raise


def _connect(address: str | None, n_actors: int | None) -> None:
    if address is not None:
        ray.init(address, log_to_driver=False)
        return
    # Reading and writing take little time, but wait for ever without a CPU to their name.
    cpus = n_actors and n_actors + 1
    ray.init("local", num_cpus=cpus, include_dashboard=False, _node_ip_address="127.0.0.1")


def _pool_size(wanted: int | None, use_gpu: bool) -> int:
    resources = ray.cluster_resources()
    cpus, gpus = (int(resources.get(kind, 0)) for kind in ("CPU", "GPU"))
    room = min(cpus - 1, gpus) if use_gpu else cpus - 1
    if max(wanted or 0, 1) > room:
        raise He2eelError(
            f"Ray has {cpus} CPUs and {gpus} GPUs, so there is room for {max(room, 0)} actors. "
            f"Each takes a CPU{' and a GPU' * use_gpu}, and one CPU reads and writes."
        )
    return wanted or room


def _checked_lines(shard: dict[str, Any]) -> Iterator[dict[str, str]]:
    for number, record in read_numbered_texts(path := Path(shard["item"])):
        yield {"line": json.dumps(record), "place": place(path, number)}


class _Actor:
    """It imports spaCy late, since the workers that read and write import this module too."""

    def __init__(self, job: Job) -> None:
        from spacy_he2eel.pipeline.loading import load_pipeline

        # Ray shows each actor its own GPU alone.
        gpu_id = 0 if job.use_gpu else -1
        self._nlp, linker = load_pipeline(
            job.model,
            kb=job.kb,
            inference=job.inference,
            gpu_id=gpu_id,
            reading=job.reading,
            lang=job.lang,
        )
        self._spans_key = linker.settings.spans_key

    def _link(
        self, records: Sequence[dict[str, Any]], places: Sequence[str]
    ) -> list[dict[str, Any]]:
        from spacy_he2eel.formats.outputs.linked import linked_record
        from spacy_he2eel.tokenizing import make_doc

        for record, where in zip(records, places, strict=True):
            if len(record["text"]) > self._nlp.max_length:
                raise He2eelError(
                    f"{where}: the text has {len(record['text']):,} characters, and the limit is "
                    f"{self._nlp.max_length:,}. Split it."
                )
        docs = self._nlp.pipe(make_doc(self._nlp, record["text"]) for record in records)
        return [linked_record(*pair, self._spans_key) for pair in zip(records, docs, strict=True)]


class _JsonlLinker(_Actor):
    def __call__(self, batch: pa.Table) -> pa.Table:
        linked = self._link(
            list(map(json.loads, batch["line"].to_pylist())), batch["place"].to_pylist()
        )
        return pa.table({"line": [json.dumps(record, ensure_ascii=False) for record in linked]})


class _ParquetLinker(_Actor):
    def __call__(self, batch: pa.Table) -> pa.Table:
        texts: list[Any] = batch["text"].to_pylist() if "text" in batch.column_names else [None]
        if not all(isinstance(text, str) for text in texts):
            raise He2eelError('Each row of a Parquet file needs a string in its "text" column.')
        places = [f"the row that starts {text[:40]!r}" for text in texts]
        linked = self._link([{"text": text} for text in texts], places)
        spans = [record["spans"] for record in linked]
        kept = batch.select([name for name in batch.column_names if name != "spans"])
        return kept.append_column("spans", pa.array(spans, pa.list_(_SPAN)))


class _JsonlSink(BlockBasedFileDatasink):
    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), file_format="jsonl")

    def write_block_to_file(self, block: BlockAccessor, file: pa.NativeFile) -> None:
        for line in block.to_arrow()["line"].to_pylist():
            file.write(f"{line}\n".encode())
