"""Jobs on a checkpoint, up to two at a time on one thread each, with results kept as JSON."""

import json
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch

from spacy_he2eel.files import replace_text

Result = dict[str, Any]


def run_jobs(jobs: Mapping[str, "partial[Result]"], checkpoint: Path, output: Path) -> None:
    """Passes over a job whose result is there, from the same checkpoint and arguments."""
    # The meta holds the dev scores to the last digit, so it changes with the weights.
    digest = sha256((checkpoint / "meta.json").read_bytes()).hexdigest()
    with ProcessPoolExecutor(min(2, torch.get_num_threads())) as pool:
        running = []
        for name, job in jobs.items():
            path, recipe = output / f"{name}.json", [digest, *map(str, job.args)]
            if not path.exists() or json.loads(path.read_bytes())["recipe"] != recipe:
                running.append(pool.submit(_run, job, checkpoint, path, recipe))
        for future in running:
            future.result()


def _run(job: "partial[Result]", checkpoint: Path, path: Path, recipe: list[str]) -> None:
    torch.set_num_threads(1)
    replace_text(path, json.dumps({"recipe": recipe, **job(checkpoint)}) + "\n")
    print(f"Wrote {path}", file=sys.stderr, flush=True)
