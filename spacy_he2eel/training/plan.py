"""The `[stages]` section of a training config."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.learning.lessons import Noise
from spacy_he2eel.learning.reinforcement import Algorithm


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
class SupervisedPlan(Rates):
    epochs: int = 0
    batch_pieces: int = 1024
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class ReinforcementPlan(Rates, Algorithm):
    epochs: int = 0
    steps_per_epoch: int = 100


@dataclass(frozen=True)
class Plan:
    pretrain: SupervisedPlan = field(default_factory=SupervisedPlan)
    supervised: SupervisedPlan = field(default_factory=SupervisedPlan)
    rl: ReinforcementPlan = field(default_factory=ReinforcementPlan)
    noise: Noise = field(default_factory=Noise)


def read_plan(config: Mapping[str, Any]) -> Plan:
    if "stages" not in config:
        raise He2eelError("The config has no [stages] section. Start from configs/cpu.cfg.")
    stages = config["stages"]
    _refuse_unknown("stages", stages, Plan)
    for section in fields(Plan):
        _refuse_unknown(f"stages.{section.name}", stages.get(section.name, {}), section.type)
    try:
        plan = TypeAdapter(Plan).validate_python(stages)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("stages", *first["loc"])))
        raise He2eelError(f"{place} = {first['input']!r}: {first['msg']}.") from error
    if max(plan.pretrain.epochs, plan.supervised.epochs, plan.rl.epochs) < 1:
        raise He2eelError("No stage in [stages] has any epochs, so there is nothing to train.")
    return plan


def _refuse_unknown(place: str, section: Mapping[str, Any], form: Any) -> None:
    known = [setting.name for setting in fields(form)]
    if unknown := section.keys() - known:
        raise He2eelError(f"[{place}] has no setting {min(unknown)!r}. It has {', '.join(known)}.")
