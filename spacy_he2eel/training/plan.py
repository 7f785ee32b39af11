"""The `[stages]` section of a training config."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from math import inf, sqrt
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.learning.reinforcement import Algorithm
from spacy_he2eel.learning.samples import Noise
from spacy_he2eel.training.low_level import LowLevelPlan
from spacy_he2eel.training.verdicts import VerdictsPlan

READER_STAGES = ("reader_pretrain", "reader")
# Each of their steps is scored on dev, and may be the best.
SCORED_STAGES = ("pretrain", "supervised", "low_level", "rl", "verdicts", *READER_STAGES)

_Text = TypeVar("_Text")
# Both ends are allowed. Every other setting is 0 or more, and a noise at most 1 too.
_RANGES = {
    **dict.fromkeys(("warmup", "label_smoothing", "discount"), (0, 1)),
    **dict.fromkeys(("follow_gold", "actor_rate", "low_level_rate"), (0, 1)),
    **dict.fromkeys(("batch_pieces", "batch_size", "memory_size"), (1, inf)),
    **dict.fromkeys(("parallel_episodes", "steps_per_epoch", "words", "max_rounds"), (1, inf)),
    "wrong_link_reward": (-inf, 0),
    "wrong_name_reward": (-inf, 1),
}


@dataclass(frozen=True)
class Rates:
    """Peak learning rates. They rise over the `warmup` share of a stage, then fall to zero."""

    learn_rate: float = 1e-3
    encoder_learn_rate: float = 1e-4
    warmup: float = 0.05

    def at(self, progress: float) -> dict[str, float]:
        """The two rates, by name, when the share `progress` of a stage is done."""
        rising = progress < self.warmup
        scale = progress / self.warmup if rising else (1 - progress) / (1 - self.warmup)
        return {
            "learn_rate": scale * self.learn_rate,
            "encoder_learn_rate": scale * self.encoder_learn_rate,
        }


@dataclass(frozen=True)
class StagePlan(Rates):
    """In every stage, `corpus` names a section, such as "corpora.train", which is the default."""

    corpus: str | None = None
    epochs: int = 0
    texts_per_epoch: int = 0

    def texts(self, corpus: Sequence[_Text], epoch: int) -> Sequence[_Text]:
        """The texts of an epoch, counted from 0: all, or the next `texts_per_epoch` in a cycle."""
        if not 0 < self.texts_per_epoch < len(corpus):
            return corpus
        first = epoch * self.texts_per_epoch
        return [corpus[row % len(corpus)] for row in range(first, first + self.texts_per_epoch)]


@dataclass(frozen=True)
class SupervisedPlan(StagePlan):
    batch_pieces: int = 1024
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class ReinforcementPlan(StagePlan, Algorithm):
    method: Literal["reward", "algorithm_1"] = "reward"
    steps_per_epoch: int = 100
    reward_weight: float = 1.0


@dataclass(frozen=True)
class ReaderPlan(StagePlan):
    """`name` is a Hugging Face encoder, or a saved pipeline whose reader to start from.

    With `trained_layers`, only that many of the encoder's last layers learn.
    """

    name: str = "sentence-transformers/all-MiniLM-L6-v2"
    batch_size: int = 8
    trained_layers: int = 0


@dataclass(frozen=True)
class WordVectorsPlan:
    """`synonyms` is an entity table or a folder of them. Without it, the corpus's tables serve.

    `names`, `descriptions` and `runs_of_words` say how many phrases of each kind are drawn.
    """

    corpus: str | None = None
    steps: int = 0
    learn_rate: float = 6e-3
    synonyms: str | None = None
    names: int = 11_000
    descriptions: int = 22_000
    runs_of_words: int = 88_000


@dataclass(frozen=True)
class DistilPlan:
    """`layers` are those of the encoder to keep, counted from 0."""

    corpus: str | None = None
    steps: int = 0
    layers: tuple[int, ...] = ()
    learn_rate: float = 4e-4
    batch_pieces: int = 768


@dataclass(frozen=True)
class LowLevelStagePlan(LowLevelPlan):
    corpus: str | None = None


@dataclass(frozen=True)
class RevisionPlan:
    corpus: str | None = None
    epochs: int = 0
    learn_rate: float = 2e-3
    words: int = 250_000
    links_only: bool = False


@dataclass(frozen=True)
class BestEpoch:
    """`max_rounds` is the most rounds of inference that are tried on dev."""

    standard_errors: float = 0.0
    max_rounds: int = 4

    def least_f1(self, best_f1: float, n_links: int) -> float:
        """The dev F1 that a later epoch needs to be kept: `standard_errors` below `best_f1`.

        `n_links` is the number of gold links on dev. On a few, the highest F1 is mostly the
        luckiest.
        """
        return best_f1 - self.standard_errors * sqrt(best_f1 * (1 - best_f1) / max(n_links, 1))


@dataclass(frozen=True)
class Plan:
    """The stages in their order, and what they share."""

    word_vectors: WordVectorsPlan = field(default_factory=WordVectorsPlan)
    distil: DistilPlan = field(default_factory=DistilPlan)
    pretrain: SupervisedPlan = field(default_factory=SupervisedPlan)
    supervised: SupervisedPlan = field(default_factory=SupervisedPlan)
    low_level: LowLevelStagePlan = field(default_factory=LowLevelStagePlan)
    rl: ReinforcementPlan = field(default_factory=ReinforcementPlan)
    verdicts: VerdictsPlan = field(default_factory=VerdictsPlan)
    reader_pretrain: ReaderPlan = field(default_factory=ReaderPlan)
    reader: ReaderPlan = field(default_factory=ReaderPlan)
    revision: RevisionPlan = field(default_factory=RevisionPlan)
    noise: Noise = field(default_factory=Noise)
    best: BestEpoch = field(default_factory=BestEpoch)

    def corpora(self, *, default: str) -> dict[str, str]:
        """For each stage that is on, the config section of its corpus.

        `default` serves a stage that names none, but for pretraining, which has "corpora.pretrain".
        """
        lengths = {"word_vectors": self.word_vectors.steps, "distil": self.distil.steps}
        lengths |= {name: getattr(self, name).epochs for name in (*SCORED_STAGES, "revision")}
        usual = {name: "corpora.pretrain" if "pretrain" in name else default for name in lengths}
        return {
            name: getattr(self, name).corpus or usual[name] for name in lengths if lengths[name]
        }


def read_plan(config: Mapping[str, Any]) -> Plan:
    """The checked `[stages]` of an interpolated config.

    Raises:
        He2eelError: A section is missing, a setting is unknown, unused or out of range, or no stage
            has epochs to run.
    """
    for name in ("stages", "training"):
        if name not in config:
            raise He2eelError(f"The config has no [{name}] section. Start from configs/cpu.cfg.")
    stages = config["stages"]
    _refuse_unknown("stages", stages, Plan)
    for section in fields(Plan):
        _refuse_unknown(f"stages.{section.name}", stages.get(section.name, {}), section.type)
    try:
        plan = TypeAdapter(Plan).validate_python(dict(stages))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("stages", *first["loc"])))
        raise He2eelError(f"{place} = {first['input']!r}: {first['msg']}.") from error
    _refuse_out_of_range(plan)
    _refuse_unused(stages.get("rl", {}))
    if not any(getattr(plan, name).epochs for name in SCORED_STAGES):
        raise He2eelError(
            f"[stages] gives no epochs to any of {', '.join(SCORED_STAGES)}, so there is nothing "
            "to train."
        )
    return plan


def _refuse_unused(rl: Mapping[str, Any]) -> None:
    own = {setting.name for setting in fields(Algorithm)} - {"batch_size"}
    if "method" not in rl and (given := own & rl.keys()):
        raise He2eelError(
            f'stages.rl.{min(given)} is read only with stages.rl.method = "algorithm_1". Set that.'
        )


def _refuse_out_of_range(plan: Plan) -> None:
    for section, settings in asdict(plan).items():
        for name, value in settings.items():
            low, high = _RANGES.get(name, (0, 1 if section == "noise" else inf))
            if isinstance(value, int | float) and not low <= value <= high:
                bound = f"at least {low}" if value < low else f"at most {high}"
                raise He2eelError(f"stages.{section}.{name} = {value!r}: it must be {bound}.")


def _refuse_unknown(place: str, section: object, form: Any) -> None:
    if not isinstance(section, Mapping):
        raise He2eelError(f"{place} must be a section, not {section!r}.")
    known = [setting.name for setting in fields(form)]
    if unknown := section.keys() - known:
        raise He2eelError(f"[{place}] has no setting {min(unknown)!r}. It has {', '.join(known)}.")
