"""One repeated sign, and Base64, against prose of the same length: by `link` and by the service.

It exits with 1 if one takes over three times as long as the prose, if the service's links are not
those of `link`, or if /health fails. `link`'s seconds are less those for a text of one word.
"""

import base64
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from typing import Any

import smart_open
import typer
from service_load import Spans, same_links, service

MOST_TIMES_PROSE, HEALTH_TIMEOUT_SECONDS = 3, 10


def main(kb: Path, prose: Path, model: str = "starter", chars: int = 1_000_000) -> None:
    """`prose` is JSONL. Its texts are joined, and repeated if need be."""
    lines = [json.loads(line)["text"] for line in smart_open.open(prose, encoding="utf-8")]
    joined, noise = "\n\n".join([*lines, ""]), Random(0).randbytes(chars)
    kinds = {
        "prose": joined * (chars // len(joined) + 1),
        "one sign": "=" * chars,
        "Base64": base64.b64encode(noise).decode(),
        "Base64 in lines": base64.encodebytes(noise).decode(),
    }
    rows = list[dict[str, Any]]()
    with service(model, kb) as port:  # It indexes the KB, so that no `link` has to.
        _, start_seconds = _link(model, kb, "Hello")
        for kind, text in kinds.items():
            spans, seconds = _link(model, kb, text[:chars])
            served, figures = _serve(port, text[:chars])
            row = {"text": kind, "link_seconds": round(max(seconds - start_seconds, 0), 1)}
            rows.append({**row, **figures, "same_links": same_links(spans, served)})
            print(json.dumps(rows[-1]), flush=True)
    ratios = {
        way: max(row[f"{way}_seconds"] for row in rows[1:]) / max(rows[0][f"{way}_seconds"], 0.1)
        for way in ("link", "service")
    }
    print(json.dumps({f"{way}_times_prose": round(ratio, 2) for way, ratio in ratios.items()}))
    if max(ratios.values()) > MOST_TIMES_PROSE or not all(row["same_links"] for row in rows):
        raise typer.Exit(1)


def _link(model: str, kb: Path, text: str) -> tuple[Spans, float]:
    options = ["--model", model, "--kb", str(kb), "--input-format", "jsonl"]
    command = [sys.executable, "-m", "spacy_he2eel", "link", *options]
    began = time.perf_counter()
    line = subprocess.check_output(command, input=json.dumps({"text": text}).encode())
    return json.loads(line)["spans"], time.perf_counter() - began


def _serve(port: int, text: str) -> tuple[Spans, dict[str, float]]:
    """Meanwhile one client keeps asking for /health, and another for a short text's links."""

    def ask(path: str, body: Any = None, timeout: float | None = None) -> tuple[Any, float]:
        began = time.perf_counter()
        with closing(HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body).encode())
            if (response := connection.getresponse()).status != 200:
                raise SystemExit(f"{path} gave {response.status}.")
            return json.load(response), round(time.perf_counter() - began, 2)

    def longest_wait(every_seconds: float, *request: Any) -> float:
        waits = [0.0]
        while wait([long], every_seconds).not_done:
            waits.append(ask(*request)[1])
        return max(waits)

    with ThreadPoolExecutor(3) as pool:
        long = pool.submit(ask, "/link", {"text": text})
        health = pool.submit(longest_wait, 0.1, "/health", None, HEALTH_TIMEOUT_SECONDS)
        short = pool.submit(longest_wait, 1, "/link", {"text": "It rained."})
    answer, seconds = long.result()
    waits = {"longest_health_wait": health.result(), "longest_short_text_wait": short.result()}
    return answer["spans"], {"service_seconds": seconds, **waits}


if __name__ == "__main__":
    typer.run(main)
