"""The agent inside a thinc Model, so that `spacy train` can step and save it.

thinc's PyTorchShim has one learning rate and saves with pickle.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Self

import torch
from thinc.api import Model, Optimizer, Shim

from spacy_he2eel.agent.agent import ORIGIN, PARTS, Agent, Architecture
from spacy_he2eel.agent.hugging_face import load_encoder
from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.agent.serialization import agent_from_bytes, agent_to_bytes
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates import all_sources
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence import links, selection, spans
from spacy_he2eel.inference.loop import Episode, Procedure, infer
from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.pipeline.alignment import SpanGetter

# A thinc optimizer has one rate. The new layers take it, and the encoder this share of it.
_ENCODER_RATE_SHARE = 0.1
# No weight depends on these.
_CHANGEABLE = ("max_candidates", "n_nearest", "name_weight", "beam_width")


class AgentShim(Shim):
    """`settings` are the config's, for the model."""

    def __init__(
        self, get_spans: SpanGetter, settings: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> None:
        super().__init__(None)
        if unknown := set(settings["leave_out"]).difference(PARTS):
            raise He2eelError(f"`leave_out` takes {', '.join(PARTS)}, and not {min(unknown)!r}.")
        self.get_spans, self.settings = get_spans, settings
        self._asked = {key for key, value in settings.items() if value != defaults[key]}
        self.agent: Agent | None = None
        self._steps = 0

    def as_model(self) -> Model:
        return Model("he2eel_agent", _forward, shims=[self])

    def new_agent(self, encoder: tuple[Any, PieceTokenizer] | None = None) -> None:
        """With all that this release has, but for the parts left out."""
        settings, frozen = dict(self.settings), None
        origin = {key: settings.pop(key) for key in ORIGIN}
        encoder = encoder or load_encoder(origin["name"], origin["transformer_config"])
        parts = [part for part in PARTS if part not in origin["leave_out"]]
        if "sentence_encoder" in parts and (name := origin["sentence_encoder"]):
            frozen = SentenceEncoder(*load_encoder(name, {}, setting="sentence_encoder"))
        parts = [part for part in parts if frozen or part != "sentence_encoder"]
        architecture = Architecture(
            **settings, parts=parts, **_on_offer(selector=False), origin=origin
        )
        self.agent = Agent(*encoder, architecture, sentence_encoder=frozen)
        self.agent.encoder.fit_principal_axes()

    def adopt(self, agent: Agent | None, *, saved_with: Mapping[str, Any] | None = None) -> None:
        """Trained weights. A setting that is not at its default changes them, or warns."""
        if agent is not None:
            agent.architecture.require(**_on_offer(selector=True))
            own, before = (
                {**agent.architecture.origin, **asdict(agent.architecture)},
                saved_with or {},
            )
            differing = [
                key for key, value in self.settings.items() if value != own.get(key, value)
            ]
            new = [k for k in differing if k in _CHANGEABLE and before.get(k) != self.settings[k]]
            # Back at its default, a setting cannot be told from one that was never made.
            changes = {key: self.settings[key] for key in new if key in self._asked}
            agent.architecture = replace(agent.architecture, **changes)
            asked = [k for k in differing if k in self._asked or (k in new and k in before)]
            if asked := [key for key in asked if key not in changes]:
                warnings.warn(
                    f"he2eel's trained weights keep their own {', '.join(asked)}, whatever the "
                    "config's model says. For others, set `pretrained` to null and train anew.",
                    stacklevel=2,
                )
        self.agent = agent

    def finish_update(self, optimizer: Optimizer) -> None:
        if (agent := self.agent) is None:
            return
        trained = [parameter for parameter in agent.parameters() if parameter.requires_grad]
        if not self._optimizer or set(self._optimizer.parameters) != set(trained):
            self._optimizer, self._steps = AgentOptimizer(agent), 0
        for parameter in () if optimizer.L2_is_weight_decay else trained:
            if parameter.grad is not None:
                parameter.grad = parameter.grad + optimizer.L2 * parameter.detach()
        self._optimizer.step(
            learn_rate=optimizer.learn_rate,
            encoder_learn_rate=optimizer.learn_rate * _ENCODER_RATE_SHARE,
            max_norm=optimizer.grad_clip,
            weight_decay=optimizer.L2 * optimizer.L2_is_weight_decay,
        )
        self._steps += 1
        if optimizer.averages is not None:
            self._average(agent, optimizer.averages)

    @contextmanager
    def use_params(self, params: Mapping[Any, Any]) -> Iterator[None]:
        swapped = [
            (parameter, parameter.data, params[self.id, name])
            for name, parameter in (self.agent.named_parameters() if self.agent else ())
            if getattr(params.get((self.id, name)), "shape", None) == parameter.shape
        ]
        for parameter, _, average in swapped:
            parameter.data = average
        try:
            yield
        finally:
            for parameter, own, _ in swapped:
                parameter.data = own

    def to_device(self, device_type: str, device_id: int) -> None:
        if self.agent is not None:
            self.agent.to("cpu" if device_type == "cpu" else f"cuda:{device_id}")

    def to_bytes(self) -> bytes:
        return b"" if self.agent is None else agent_to_bytes(self.agent)

    def from_bytes(self, data: bytes) -> Self:
        self.agent = agent_from_bytes(data) if data else None
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "agent": self.to_bytes(), "_optimizer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.from_bytes(state["agent"])

    def _average(self, agent: Agent, averages: dict[Any, Any]) -> None:
        """At thinc's own rate."""
        share = 1 - min((1 + self._steps) / (10 + self._steps), 0.9999)
        for name, parameter in agent.named_parameters():
            if parameter.requires_grad:
                is_new = self._steps == 1 or (self.id, name) not in averages
                before = parameter.detach() if is_new else averages[self.id, name]
                averages[self.id, name] = torch.lerp(before, parameter.detach(), share)


def add_selector(trained: Agent, word_vectors: torch.Tensor) -> Agent:
    """Its encoder and policies, with an untrained selector in place of all else, on the CPU."""
    origin = {**trained.architecture.origin, "sentence_encoder": None}
    offered = _on_offer(selector=True)
    unread = {name for group in links.NOT_FOR_A_SELECTOR for name in group._fields}
    offered["link_features"] = [name for name in offered["link_features"] if name not in unread]
    architecture = replace(
        trained.architecture,
        parts=["selector"],
        name_weight=0.0,
        n_nearest=4,
        origin=origin,
        **offered,
    )
    agent = Agent(trained.cpu().encoder.transformer, trained.tokenizer, architecture)
    own, kept = agent.state_dict(), ("encoder.", "mention_policy.", "name_policy.")
    weights = {k: v for k, v in trained.state_dict().items() if k in own and k.startswith(kept)}
    agent.load_state_dict(own | weights | {"word_vectors": word_vectors})
    return agent.eval()


def _on_offer(*, selector: bool) -> dict[str, Any]:
    """What a model with a selector can read, or one with a discriminator."""
    sources = all_sources().items()
    groups = [*links.GROUPS, *(selection.GROUPS if selector else ())]
    return {
        "sources": [
            n for n, source in sources if selector or not hasattr(source, "NEEDS_SELECTOR")
        ],
        "span_features": [name for group in spans.GROUPS for name in group._fields],
        "link_features": [name for group in groups for name in group._fields],
    }


def _forward(
    model: Model, inputs: tuple[Sequence[Episode], Procedure], is_train: bool
) -> tuple[Sequence[Episode], Callable[..., None]]:
    """Inference. Gradients come from torch's autograd, in the update steps."""
    shim: Any = model.shims[0]
    infer(shim.agent, *inputs)
    return inputs[0], lambda _: None
