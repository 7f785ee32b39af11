"""The component's settings, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.inference.decisions import Calibration

Types = str | Sequence[str]

_CHOICES = {
    "inference": ("hierarchical", "pipeline"),
    "mentions": ("detect", "given"),
    "candidates": ("all", "aliases", "vectors"),
    "precision": ("auto", "fp32", "bf16"),
}
_NUMERIC_LABELS = ("CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME")


@dataclass(frozen=True)
class Tuning:
    """What training chooses on dev, and saves with the weights."""

    threshold: float = 0.0
    max_rounds: int = 2
    nil_threshold: float = 0.0  # Less likely than this to be a mention, our own NIL is not shown.
    calibration: Calibration = field(default_factory=Calibration)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{**saved, "calibration": Calibration(**saved.get("calibration", {}))})

    def uncalibrated(self) -> Self:
        """For weights that have been trained further, which the calibration no longer fits."""
        return replace(self, calibration=Calibration())


@dataclass(frozen=True)
class Settings:
    kb: str | None
    kb_columns: dict[str, Any] | None
    kb_options: dict[str, Any] | None
    pretrained: str | None
    inference: str
    max_rounds: int | str
    mentions: str
    spans_key: str | None
    types: Types | Mapping[str, Types] | None
    candidates: str
    glance: bool | str
    overwrite: bool | str
    labels_discard: tuple[str, ...] | str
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
        for name in ("glance", "overwrite"):
            is_known = getattr(self, name) in ("auto", True, False)
            self._require(name, is_known, "'auto', true or false")
        self._require(
            "labels_discard",
            self.labels_discard == "auto" or not isinstance(self.labels_discard, str),
            "'auto' or a list of labels",
        )
        self._require("top_k", self.top_k >= 0, "0 or more")
        listed = self.types.values() if isinstance(self.types, Mapping) else [self.types]
        self._require(
            "types",
            self.types is None or all(map(_are_types, listed)),
            "a list of one or more of the KB's types, or a dict of such lists by label",
        )
        kind, colon, index = self.device.partition(":")
        self._require(
            "device",
            kind == "cuda" and index.isdigit() if colon else kind in ("auto", "cpu", "cuda"),
            "'auto', 'cpu', 'cuda' or 'cuda:N'",
        )

    @property
    def reading(self) -> Reading:
        """In one order, whichever a config has, so that a saved one can be compared."""
        chosen = (self.kb_columns, self.kb_options)
        return Reading.of(*(dict(sorted((own or {}).items())) for own in chosen))

    @cached_property
    def types_by_label(self) -> dict[str | None, frozenset[str]]:
        """In lower case. Under None, those of a mention with any label, or none."""
        by_label: Any = self.types if isinstance(self.types, Mapping) else {None: self.types}
        return {
            label: frozenset(map(str.casefold, [types] if isinstance(types, str) else types))
            for label, types in by_label.items()
            if types
        }

    def discards(self, label: str) -> bool:
        """Whether an upstream entity with this label is not taken for a mention."""
        return label in (_NUMERIC_LABELS if self.labels_discard == "auto" else self.labels_discard)

    def protects(self, label: str) -> bool:
        """Whether it is out of our reach too. `ner` takes many a product for a number or a date."""
        return self.labels_discard != "auto" and label in self.labels_discard

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise He2eelError(f"he2eel's `{name}` must be {expected}, not {getattr(self, name)!r}.")


def _are_types(types: object) -> bool:
    is_list = isinstance(types, str | list | tuple | set | frozenset) and len(types) > 0
    return is_list and all(isinstance(name, str) for name in cast(Types, types))
