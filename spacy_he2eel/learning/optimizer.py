"""AdamW with a lower learning rate for the pretrained encoder than for the new layers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import Encoder


class AgentOptimizer:
    """Trains an agent and any `companions`: modules that only one stage needs."""

    def __init__(self, agent: Agent, *companions: nn.Module) -> None:
        encoders = (module for module in agent.modules() if isinstance(module, Encoder))
        pretrained = {p for encoder in encoders for p in encoder.transformer.parameters()}
        modules = nn.ModuleList([agent, *companions])
        self.parameters = [p for p in modules.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in self.parameters if p in pretrained]},
            {"params": [p for p in self.parameters if p not in pretrained]},
        ]
        self._adam = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)

    def step(
        self, *, learn_rate: float, encoder_learn_rate: float, max_norm: float = 1.0, **adam: Any
    ) -> None:
        """Apply the gradients gathered so far, and clear them. `adam` changes its settings."""
        encoder, heads = self._adam.param_groups
        encoder.update(adam, lr=encoder_learn_rate)
        heads.update(adam, lr=learn_rate)
        if max_norm:
            nn.utils.clip_grad_norm_(self.parameters, max_norm)
        self._adam.step()
        self._adam.zero_grad()

    def moments(self) -> dict[str, Tensor]:
        """AdamW's state for a checkpoint, by parameter number and name, such as "3.exp_avg"."""
        return {
            f"{index}.{name}": tensor
            for index, state in self._adam.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        """Restore what `moments` gave for an optimizer of the same parameters."""
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in moments.items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = tensor
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})
