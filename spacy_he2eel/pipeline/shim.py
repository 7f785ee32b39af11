"""The agent inside a thinc Model, so that `spacy train` can step and save it.

thinc's PyTorchShim has one learning rate and saves with pickle.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from spacy.tokens import Doc
from thinc.api import Model, Optimizer, Shim

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.architecture import OPTIONAL_PARTS, ORIGIN, Architecture
from spacy_he2eel.agent.hugging_face import load_encoder
from spacy_he2eel.agent.serialization import agent_to_bytes
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates import WITH_WORDS, all_sources
from spacy_he2eel.episode.state import State, mark_up
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence import catalogue
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.pipeline.aligned_doc import AlignedDoc
from spacy_he2eel.pipeline.alignment import SpanGetter
from spacy_he2eel.pipeline.weights import agent_from_bytes

# A thinc optimizer has one rate. The new layers take it, and the encoder this share of it.
_ENCODER_RATE_SHARE = 0.1
_RETIRED = ("sentence_encoder", "leave_out")  # Of Agent.v1.
# No weight depends on these.
_CHANGEABLE = ("max_candidates", "n_nearest", "name_weight", "beam_width", "span_budget")


class AgentShim(Shim):
    """`settings` are the config's, for the model."""

    def __init__(
        self, get_spans: SpanGetter, settings: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> None:
        super().__init__(None)
        if unknown := set(settings["parts"]).difference(OPTIONAL_PARTS):
            raise He2eelError(f"`parts` takes {', '.join(OPTIONAL_PARTS)}, not {min(unknown)!r}.")
        if not (0 < settings["span_cost"] < 1 and settings["span_budget"] > 0):
            raise He2eelError(
                "`span_cost` and `span_budget` must be above 0, and the cost below 1."
            )
        self.get_spans, self.settings = get_spans, settings
        self._asked = {key for key, value in settings.items() if value != defaults[key]}
        self.agent: Agent | None = None
        self._steps = 0

    def as_model(self) -> Model:
        """A thinc Model around this shim."""
        return Model("he2eel_agent", _forward, shims=[self])

    def new_agent(self, encoder: tuple[Any, PieceTokenizer] | None = None) -> None:
        """Make an untrained agent, on this encoder or the one that the settings name."""
        settings = dict(self.settings)
        origin = {key: settings.pop(key) for key in ORIGIN}
        if retired := [key for key in _RETIRED if settings.pop(key, None)]:
            warnings.warn(f"A new model has no use for `{retired[0]}`.", stacklevel=2)
        encoder = encoder or load_encoder(origin["name"], origin["transformer_config"])
        parts = [part for part in OPTIONAL_PARTS if part in origin["parts"]]
        matches_words = "word_matches" in parts
        architecture = Architecture(
            **settings,
            parts=parts + ["name_states"] * ("name_generator" in parts),
            sources=[name for name in all_sources() if matches_words or name not in WITH_WORDS],
            segments_text=True,
            origin=origin,
            **catalogue.features_of_a_new_model(word_matches=matches_words),  # type: ignore[arg-type]
        )
        self.agent = Agent(*encoder, architecture)
        self.agent.set_word_vectors(self.agent.encoder.word_vectors())

    def adopt(self, agent: Agent | None, *, saved_with: Mapping[str, Any] | None = None) -> None:
        """Take a trained agent, or None for no weights.

        A setting that is not at its default is applied if no weight depends on it, and otherwise
        gets a warning.

        Args:
            saved_with: The model's settings when the agent was saved, which show what has changed.

        Raises:
            He2eelError: The weights list a source or a feature that this release lacks.
        """
        if agent is not None:
            agent.architecture.require(
                sources=list(all_sources()),
                span_features=catalogue.SPAN_FEATURES,
                link_features=catalogue.LINK_FEATURES,
            )
            own, before = (
                {**asdict(agent.architecture), **agent.architecture.origin},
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
        """Apply the gathered gradients with our own AdamW, and clear them.

        The thinc `optimizer` gives the learning rate, L2 and clipping, and keeps any averages.
        """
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
        """Inside a `with` block, use the weights in `params`: an optimizer's averages."""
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
        """Move the agent, if there is one, to the CPU or else to the GPU `device_id`."""
        if self.agent is not None:
            self.agent.to("cpu" if device_type == "cpu" else f"cuda:{device_id}")

    def to_bytes(self) -> bytes:
        """The agent as one safetensors file, or no bytes if there is none yet."""
        return b"" if self.agent is None else agent_to_bytes(self.agent)

    def from_bytes(self, data: bytes) -> Self:
        """Replace the agent by the one that `to_bytes` saved, and return the shim."""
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


def _forward(
    model: Model, docs: Sequence[Doc], is_train: bool
) -> tuple[list[Array], Callable[..., None]]:
    """For `spacy debug model`: each Doc's `[windows, width]`, as the encoder reads them.

    Links need a KB, which only the component has. Gradients come from torch's autograd.
    """
    shim: Any = model.shims[0]
    agent, means = shim.agent, []
    for doc, spans in zip(docs, shim.get_spans(list(docs)), strict=True):
        state = State(AlignedDoc(doc, agent, spans).text)
        markups = (mark_up(state, window, agent.frame) for window in state.text.windows)
        means.append(np.array([agent.encoder([m]).means[0].numpy(force=True) for m in markups]))
    return means, lambda _: None
