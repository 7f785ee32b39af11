"""An agent's weights less those of the public encoder that it was trained from."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent

_ENCODER = "encoder.transformer."
_LEFT, _RIGHT = ":left", ":right"


def to_adapter(agent: Agent, base: Any) -> dict[str, Tensor]:
    """The agent's tensors that `base` lacks or holds with other values, by name.

    `base` is the public Hugging Face encoder, cut to the agent's layers. Trainable matrices come
    back in half precision.
    """
    original, parameters, tensors = _named(base), dict(agent.named_parameters()), {}
    for name, tensor in agent.state_dict().items():
        if name not in original or not torch.equal(original[name], tensor.cpu()):
            # Buffers stay exact: a KB's index belongs to their digest.
            tensors[name] = tensor.half() if name in parameters and tensor.dim() == 2 else tensor
    return tensors


def from_adapter(tensors: Mapping[str, Tensor], base: Any) -> dict[str, Tensor]:
    """An agent's whole state dict, from what `to_adapter` gave and the encoder `base`.

    A matrix may be stored as the two factors of its change from `base`: `[rows, rank]` under
    "NAME:left", and `[rank, columns]` under "NAME:right".
    """
    weights = _named(base)
    for name, tensor in tensors.items():
        if (whole := name.removesuffix(_LEFT)) != name:
            # In double precision, so that the order of the sums does not show.
            change = tensor.double() @ tensors[whole + _RIGHT].double()
            weights[whole] = weights[whole] + change.float()
        elif not name.endswith(_RIGHT):
            weights[name] = tensor
    return weights


def _named(base: Any) -> dict[str, Tensor]:
    return {_ENCODER + name: tensor for name, tensor in base.state_dict().items()}
