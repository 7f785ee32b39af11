"""The folder that the `reproduce` workflow fills."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from significance import Counts

CRITICS = {
    "paper-with": "Eq. 8, as baseline",
    "paper-without": "Eq. 8, no baseline",
    "network-with": "Value network, as baseline",
    "network-without": "Value network, no baseline",
}


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, name: str) -> Any:
        return json.loads((self._folder / f"{name}.json").read_bytes())

    def runs(self, method: str) -> list[Any]:
        """One for each seed."""
        paths = sorted((self._folder / "rl").glob(f"{method}-[0-9]*.json"))
        return [json.loads(path.read_bytes()) for path in paths]

    def counts(self, method: str) -> Counts:
        return np.array([run["counts"] for run in self.runs(method)])

    def curve(self, critic: str) -> list[Any]:
        return list(self.read(f"critics/{critic}")["curve"])
