"""`he2eel serve` under several clients, against `nlp.pipe` on the same texts.

Both have linked every text once before they are timed, and they take turns. The clients share the
machine with the service.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import smart_open
import typer

from spacy_he2eel.formats.outputs.linked import linked_record
from spacy_he2eel.pipeline.loading import load_pipeline

Spans = list[dict[str, Any]]


def main(
    kb: Path,
    texts: Path,
    model: str = "starter",
    clients: int = 8,
    per_request: int = 1,
    repeats: int = 5,
) -> None:
    lines = [json.loads(line)["text"] for line in smart_open.open(texts, encoding="utf-8")]
    nlp, linker = load_pipeline(model, kb=kb, inference=None, gpu_id=-1)
    piped, served, waits = [], [], list[float]()
    with service(model, kb) as port:
        for _repeat in range(repeats + 1):
            began = time.perf_counter()
            docs = list(nlp.pipe(lines))
            piped.append(len(lines) / (time.perf_counter() - began))
            began = time.perf_counter()
            answers, waits = _ask(port, lines, clients, per_request)
            served.append(len(lines) / (time.perf_counter() - began))
    expected = [linked_record({}, doc, linker.settings.spans_key)["spans"] for doc in docs]
    alike = [pair for pair in zip(expected, answers, strict=True) if same_links(*pair)]
    gaps = [abs(a["score"] - b["score"]) for pair in alike for a, b in zip(*pair, strict=True)]
    shares = [ours / theirs for ours, theirs in zip(served[1:], piped[1:], strict=True)]
    report = {
        "texts": len(lines),
        "texts_with_other_links": len(lines) - len(alike),
        "largest_score_gap": round(max(gaps, default=0), 4),
        "pipe_texts_per_second": round(statistics.median(piped[1:]), 1),
        "served_texts_per_second": round(statistics.median(served[1:]), 1),
        "share_of_pipe": round(statistics.median(shares), 3),
        "shares": [round(share, 3) for share in shares],
        "median_ms": round(1000 * statistics.median(waits), 1),
    }
    print(json.dumps(report))


@contextmanager
def service(model: str, kb: Path) -> Iterator[int]:
    options = ["--model", model, "--kb", str(kb), "--port", "0"]
    command = [sys.executable, "-m", "spacy_he2eel", "serve", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if serving := re.match(r"Serving on .*:(\d+)", line):
                    yield int(serving[1])
                    return
                print(line, end="", file=sys.stderr)
            raise SystemExit("The service did not start.")
        finally:
            process.terminate()


def _ask(
    port: int, texts: list[str], n_clients: int, per_request: int
) -> tuple[list[Spans], list[float]]:
    """Each text's spans, and each request's seconds. A client asks again when it has an answer."""
    left, spans, waits = iter(range(0, len(texts), per_request)), dict[int, Spans](), []

    def client(_: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for first in left:
                body = json.dumps({"texts": texts[first : first + per_request]}).encode()
                began = time.perf_counter()
                connection.request("POST", "/link", body)
                results = json.load(connection.getresponse())["results"]
                spans.update(enumerate((result["spans"] for result in results), first))
                waits.append(time.perf_counter() - began)

    with ThreadPoolExecutor(n_clients) as pool:
        list(pool.map(client, range(n_clients)))
    return [spans[number] for number in range(len(texts))], waits


def same_links(expected: Spans, found: Spans) -> bool:
    return [{**span, "score": 0} for span in expected] == [{**span, "score": 0} for span in found]


if __name__ == "__main__":
    typer.run(main)
