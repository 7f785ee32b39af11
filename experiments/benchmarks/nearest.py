"""How many of the nearest entities a search of a KB's index finds, and how long it takes.

The queries are those that the starter makes as it links the texts of a JSONL file.
"""

import gc
import json
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import smart_open
import typer

from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.pipeline.loading import load_pipeline


def main(kb: Path, texts: Path, queries: int = 500) -> None:
    nlp, linker = load_pipeline("starter", kb=kb, inference=None, gpu_id=-1)
    search = EntityVectors.nearest
    with patch.object(EntityVectors, "nearest", autospec=True, side_effect=search) as spy:
        for line in smart_open.open(texts, encoding="utf-8"):
            if sum(len(call.args[1]) for call in spy.call_args_list) < queries:
                nlp(json.loads(line)["text"])
    calls: list[Any] = spy.call_args_list
    vectors = linker.entity_vectors()
    assert vectors is not None
    gc.disable()  # As it is while linking.
    began = time.process_time()
    found = [search(*call.args, **call.kwargs) for call in calls]
    seconds = time.process_time() - began
    every, shares = vectors.vectors_of(np.array(list(vectors.store.numbers()))), []
    for call, (owners, numbers) in zip(calls, found, strict=True):
        for row, (query, count) in enumerate(zip(call.args[1], call.args[3], strict=True)):
            least = np.partition(every @ query, -count)[-count] - 1e-5
            cosines = vectors.vectors_of(numbers[owners == row]) @ query
            shares.append(min((cosines >= least).sum() / count, 1))
    n = len(shares)
    print(json.dumps({"queries": n, "recall": np.mean(shares), "ms": 1000 * seconds / n}))


if __name__ == "__main__":
    typer.run(main)
