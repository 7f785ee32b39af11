"""What reading labelled text changed or left out, and why."""

import warnings
from collections import Counter, defaultdict
from pathlib import Path

_EXAMPLES_SHOWN = 3


class Findings:
    """A finding reads "what was done: why"."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)

    def note(self, finding: str, place: str, value: str) -> None:
        """Count one case of `finding`.

        The first few keep their `value` and `place`, as examples.
        """
        self._counts[finding] += 1
        if self._counts[finding] <= _EXAMPLES_SHOWN:
            self._examples[finding].append(f"{value[:60]!r} at {place}")

    def lines(self) -> list[str]:
        """The report: a line for each finding with its count, and then its examples, indented."""
        return [
            line
            for finding, count in sorted(self._counts.items())
            for line in (f"{finding} ({count})", *(f"    {e}" for e in self._examples[finding]))
        ]

    def warn(self, path: Path) -> None:
        """Give one warning about `path` for each finding, with its count and first example."""
        for finding, count in sorted(self._counts.items()):
            first = self._examples[finding][0]
            warnings.warn(f"{path}: {finding} ({count}). The first is {first}", stacklevel=2)
