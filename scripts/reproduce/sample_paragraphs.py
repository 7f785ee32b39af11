"""Linked paragraphs to pre-train on, and a few more for that run to score."""

from pathlib import Path
from random import Random

import srsly
import typer

_MIN_LINKS, _MAX_CHARS, _DEV_PARAGRAPHS = 3, 600, 10


def main(paragraphs: Path, output: Path, count: int = 1500) -> None:
    """Writes pretrain.jsonl and pretrain-dev.jsonl into OUTPUT."""
    # Short ones with several links teach the most for their encoding.
    dense = [
        paragraph
        for paragraph in srsly.read_gzip_jsonl(paragraphs)
        if len(paragraph["spans"]) >= _MIN_LINKS and len(paragraph["text"]) <= _MAX_CHARS
    ]
    Random(0).shuffle(dense)
    srsly.write_jsonl(output / "pretrain-dev.jsonl", dense[:_DEV_PARAGRAPHS])
    srsly.write_jsonl(output / "pretrain.jsonl", dense[_DEV_PARAGRAPHS:][:count])


if __name__ == "__main__":
    typer.run(main)
