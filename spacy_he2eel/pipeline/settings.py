"""The component's settings, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from spacy_he2eel.agent.calibration import Calibration
from spacy_he2eel.agent.inference import Procedure
from spacy_he2eel.episode.lookup import GLANCE_SIZE
from spacy_he2eel.errors import He2eelError

_CHOICES = {
    "inference": ("hierarchical", "pipeline"),
    "mentions": ("detect", "given"),
    "candidates": ("all", "aliases", "vectors"),
    "precision": ("auto", "fp32", "bf16"),
}


@dataclass(frozen=True)
class Tuning:
    """What training chooses on dev, and saves with the weights."""

    threshold: float = 0.0
    max_rounds: int = 2
    calibration: Calibration = field(default_factory=Calibration)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{**saved, "calibration": Calibration(**saved.get("calibration", {}))})


@dataclass(frozen=True)
class Settings:
    kb: str | None
    pretrained: str | None
    inference: str
    max_rounds: int | str
    mentions: str
    candidates: str
    glance: bool | str
    overwrite: bool
    labels_discard: tuple[str, ...]
    threshold: float | str
    keep_nil: bool
    top_k: int
    device: str
    precision: str

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, " or ".join(map(repr, choices)))
        rounds, threshold = self.max_rounds, self.threshold
        self._require(
            "max_rounds",
            rounds in ("auto", "exact") if isinstance(rounds, str) else rounds >= 1,
            "'auto', 'exact' or a whole number from 1",
        )
        self._require(
            "threshold",
            threshold == "auto" if isinstance(threshold, str) else 0 <= threshold <= 1,
            "'auto' or a number from 0 to 1",
        )
        self._require("glance", self.glance in ("auto", True, False), "'auto', true or false")
        self._require("top_k", self.top_k >= 0, "0 or more")
        kind, colon, index = self.device.partition(":")
        self._require(
            "device",
            kind == "cuda" and index.isdigit() if colon else kind in ("auto", "cpu", "cuda"),
            "'auto', 'cpu', 'cuda' or 'cuda:N'",
        )

    def procedure(self, tuning: Tuning) -> Procedure:
        # A glance could not fill a longer list of candidates.
        glance = self.top_k <= GLANCE_SIZE if self.glance == "auto" else bool(self.glance)
        return Procedure(self._rounds(tuning), glance_first=glance)

    def _rounds(self, tuning: Tuning) -> int | None:
        if self.inference == "pipeline":
            return 1
        if isinstance(self.max_rounds, int):
            return self.max_rounds
        return tuning.max_rounds if self.max_rounds == "auto" else None

    def cutoff(self, tuning: Tuning) -> float:
        return tuning.threshold if isinstance(self.threshold, str) else self.threshold

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise He2eelError(f"he2eel's `{name}` must be {expected}, not {getattr(self, name)!r}.")
