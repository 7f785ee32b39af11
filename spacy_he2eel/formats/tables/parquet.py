"""The columns of a Parquet file, a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import RecordNumber, open_bytes

PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 4_000


def read_parquet(
    path: Path, choose: Callable[[list[str]], Sequence[int]]
) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each row's values in the columns that `choose` picks, given the names of them all."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise He2eelError(
            f"{path}: Parquet needs pyarrow. Install spacy-he2eel with its `parquet` extra."
        ) from error
    number = 0
    with open_bytes(path) as file:
        try:
            table = parquet.ParquetFile(file, pre_buffer=False)
            chosen = choose(table.schema_arrow.names)
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                for values in zip(*(batch.column(i).to_pylist() for i in chosen), strict=True):
                    yield RecordNumber(number := number + 1), values
        except He2eelError:
            raise
        except (ArrowException, ValueError, OverflowError) as error:
            raise He2eelError(f"{path} is damaged, or is no Parquet file ({error})") from error
