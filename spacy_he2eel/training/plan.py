"""The `[stages]` section of a training config."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from math import inf, sqrt
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.learning.reinforcement import Algorithm
from spacy_he2eel.learning.samples import Noise

_Text = TypeVar("_Text")
# Both ends are allowed. Every other setting is 0 or more, and a noise at most 1 too.
_RANGES = {
    **dict.fromkeys(("warmup", "label_smoothing", "discount"), (0, 1)),
    **dict.fromkeys(("follow_gold", "actor_rate", "low_level_rate"), (0, 1)),
    **dict.fromkeys(("batch_pieces", "batch_size", "memory_size"), (1, inf)),
    **dict.fromkeys(("parallel_episodes", "steps_per_epoch", "words"), (1, inf)),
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
        rising = progress < self.warmup
        scale = progress / self.warmup if rising else (1 - progress) / (1 - self.warmup)
        return {
            "learn_rate": scale * self.learn_rate,
            "encoder_learn_rate": scale * self.encoder_learn_rate,
        }


@dataclass(frozen=True)
class StagePlan(Rates):
    epochs: int = 0
    texts_per_epoch: int = 0

    def texts(self, corpus: Sequence[_Text], epoch: int) -> Sequence[_Text]:
        """All, or the next `texts_per_epoch`, starting over at the end."""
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
class RevisionPlan:
    epochs: int = 0
    learn_rate: float = 2e-3
    words: int = 250_000


@dataclass(frozen=True)
class BestEpoch:
    standard_errors: float = 0.0

    def least_f1(self, best_f1: float, n_links: int) -> float:
        """What a later epoch needs. On a few dev links, the highest F1 is mostly the luckiest."""
        return best_f1 - self.standard_errors * sqrt(best_f1 * (1 - best_f1) / max(n_links, 1))


@dataclass(frozen=True)
class Plan:
    pretrain: SupervisedPlan = field(default_factory=SupervisedPlan)
    supervised: SupervisedPlan = field(default_factory=SupervisedPlan)
    rl: ReinforcementPlan = field(default_factory=ReinforcementPlan)
    revision: RevisionPlan = field(default_factory=RevisionPlan)
    noise: Noise = field(default_factory=Noise)
    best: BestEpoch = field(default_factory=BestEpoch)


def read_plan(config: Mapping[str, Any]) -> Plan:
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
    if not any(stage.epochs for stage in (plan.pretrain, plan.supervised, plan.rl)):
        raise He2eelError(
            "[stages] gives no epochs to pretrain, supervised or rl, so there is nothing to train."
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
            if not isinstance(value, str) and not low <= value <= high:
                bound = f"at least {low}" if value < low else f"at most {high}"
                raise He2eelError(f"stages.{section}.{name} = {value!r}: it must be {bound}.")


def _refuse_unknown(place: str, section: object, form: Any) -> None:
    if not isinstance(section, Mapping):
        raise He2eelError(f"{place} must be a section, not {section!r}.")
    known = [setting.name for setting in fields(form)]
    if unknown := section.keys() - known:
        raise He2eelError(f"[{place}] has no setting {min(unknown)!r}. It has {', '.join(known)}.")
