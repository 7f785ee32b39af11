"""The columns of a Parquet file, or of a folder of parts, a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import RecordNumber, format_suffix, open_bytes

PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 4_000
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Their folders keep the parts of earlier versions too.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def is_parquet(path: Path) -> bool:
    """Whether `path` has a Parquet suffix, or is a folder that holds Parquet parts."""
    if path.is_dir():
        return any(_parts_in(path))
    return format_suffix(path) in PARQUET_SUFFIXES


def parquet_parts(path: Path) -> list[Path]:
    """The Parquet files of a folder, or a file by itself.

    Raises:
        He2eelError: The folder is a versioned table, whose parts may hold deleted rows.
    """
    if not path.is_dir():
        return [path]
    for pattern, kind in _VERSIONED.items():
        if any(path.glob(pattern)):
            raise He2eelError(
                f"{path} is a table of {kind}, whose parts may hold rows that were deleted. "
                "Write it out as plain Parquet."
            )
    return list(_parts_in(path))


def read_parquet(
    path: Path, choose: Callable[[list[str]], Sequence[int]]
) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each row's values in the columns that `choose` picks, given the names of them all."""
    parts = parquet_parts(path)
    header: list[str] = []
    for part in parts:  # A later part may have gained a column.
        with _opened(part) as table:
            header += [name for name in table.schema_arrow.names if name not in header]
        header += [name for name in _partition(path, part) if name not in header]
    chosen, number = choose(header), 0
    for part in parts:
        for values in _rows(part, header, chosen, _partition(path, part)):
            yield RecordNumber(number := number + 1), values


def _rows(
    part: Path, header: list[str], chosen: Sequence[int], partition: dict[str, str | None]
) -> Iterator[tuple[Any, ...]]:
    from spacy_he2eel.formats.tables.arrow_values import column_values  # It needs pyarrow.

    with _opened(part) as table:
        names = table.schema_arrow.names

        def column(batch: Any, at: int) -> list[Any]:
            if (name := header[at]) not in names:
                return [partition.get(name)] * batch.num_rows
            # By its place if possible, since two columns may have one name.
            return column_values(
                batch.column(at if names[at : at + 1] == [name] else names.index(name))
            )

        for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
            yield from zip(*(column(batch, at) for at in chosen), strict=True)


@contextmanager
def _opened(part: Path) -> Iterator[Any]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise He2eelError(
            f"{part}: Parquet needs pyarrow. Install spacy-he2eel with its `parquet` extra."
        ) from error
    with open_bytes(part) as file:
        try:
            metadata = parquet.read_metadata(file)
            # Spark's times are in microseconds. As nanoseconds, the year 9999 would wrap around.
            unit = "us" if metadata.created_by.startswith("parquet-mr") else None
            yield parquet.ParquetFile(
                file, metadata=metadata, pre_buffer=False, coerce_int96_timestamp_unit=unit
            )
        except (ArrowException, ValueError, OverflowError) as error:
            raise He2eelError(f"{part} is damaged, or is no Parquet file ({error})") from error


def _parts_in(folder: Path) -> Iterator[Path]:
    """Spark leaves _SUCCESS, _temporary and .part.crc beside them."""
    for path in sorted(folder.glob("[!.]*")):
        if path.name.startswith("_") and "=" not in path.name:
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _parts_in(path)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            yield path


def _partition(folder: Path, part: Path) -> dict[str, str | None]:
    """The columns that only its path holds, as in country=SE/part-0.parquet."""
    steps = (step.partition("=") for step in part.relative_to(folder).parts[:-1])
    return {
        unquote(name): None if value == _NO_PARTITION else unquote(value)
        for name, equals, value in steps
        if equals
    }
