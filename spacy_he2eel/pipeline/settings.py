"""The component's settings, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.inference.decisions import Calibration

Types = str | Sequence[str]

_Auto = Literal["auto"]
_SomeTypes = Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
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
        """Build one from what `dataclasses.asdict` made of it. What is missing has its default."""
        return cls(**{**saved, "calibration": Calibration(**saved.get("calibration", {}))})

    def threshold_for(self, settings: "Settings") -> float:
        """The one that the settings give, or for "auto" its own."""
        return self.threshold if isinstance(settings.threshold, str) else settings.threshold

    def uncalibrated(self) -> Self:
        """A copy with no calibration, for weights that have since been trained further."""
        return replace(self, calibration=Calibration())


@dataclass(frozen=True)
class Settings:
    """Those typed `Literal` or `Annotated` are checked. The text is what the error asks for."""

    kb: str | None
    kb_columns: dict[str, Any] | None
    kb_options: dict[str, Any] | None
    pretrained: str | None
    inference: Literal["hierarchical", "pipeline"]
    max_rounds: Annotated[
        Literal["auto", "exact"] | PositiveInt, "'auto', 'exact' or a whole number from 1"
    ]
    mentions: Literal["detect", "given"]
    spans_key: str | None
    types: Annotated[
        _SomeTypes | dict[str, _SomeTypes] | None,
        "a list of one or more of the KB's types, or a dict of such lists by label",
    ]
    candidates: Literal["all", "aliases", "vectors"]
    glance: Annotated[_Auto | bool, "'auto', true or false"]
    overwrite: Annotated[_Auto | bool, "'auto', true or false"]
    labels_discard: Annotated[_Auto | tuple[str, ...], "'auto' or a list of labels"]
    threshold: Annotated[
        _Auto | Annotated[float, Field(ge=0, le=1)], "'auto' or a number from 0 to 1"
    ]
    keep_nil: bool
    split_tokens: bool
    top_k: Annotated[int, Field(ge=0), "0 or more"]
    device: Annotated[
        str, Field(pattern="^(auto|cpu|cuda(:[0-9]+)?)$"), "'auto', 'cpu', 'cuda' or 'cuda:N'"
    ]
    precision: Literal["auto", "fp32", "bf16"]

    def __post_init__(self) -> None:
        for name, (adapter, expected) in _checks().items():
            try:
                object.__setattr__(
                    self, name, adapter.validate_python(given := getattr(self, name))
                )
            except ValidationError:
                raise He2eelError(f"he2eel's `{name}` must be {expected}, not {given!r}.") from None

    @property
    def reading(self) -> Reading:
        """`kb_columns` and `kb_options`, sorted so that they can be compared with saved ones."""
        chosen = (self.kb_columns, self.kb_options)
        return Reading.of(*(dict(sorted((own or {}).items())) for own in chosen))

    @cached_property
    def types_by_label(self) -> dict[str | None, frozenset[str]]:
        """The KB types allowed for each label, case-folded. Under None, those for any mention."""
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
        """Whether none of our links may replace an upstream entity with this label.

        That takes an explicit `labels_discard`: `ner` takes many a product for a number or a date.
        """
        return self.labels_discard != "auto" and label in self.labels_discard


@cache
def _checks() -> dict[str, tuple[TypeAdapter[Any], str]]:
    checks: dict[str, tuple[TypeAdapter[Any], str]] = {}
    for name, hint in Settings.__annotations__.items():
        kind, arguments = get_origin(hint), get_args(hint)
        if kind in (Literal, Annotated):
            expected = " or ".join(map(repr, arguments)) if kind is Literal else arguments[-1]
            checks[name] = TypeAdapter(hint), expected
    return checks
