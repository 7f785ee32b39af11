"""An agent as one safetensors file: weights, with the tokenizer and shapes as JSON beside them."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.hugging_face import describe_encoder
from spacy_he2eel.errors import He2eelError

_DESCRIPTION = "description.json"


def pack(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> bytes:
    """Tensors and JSON in one safetensors file, which runs no code when it is read."""
    encoded = bytearray(json.dumps(description).encode())
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(
        {**copies, _DESCRIPTION: torch.frombuffer(encoded, dtype=torch.uint8)}
    )


def unpack(data: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, by name, and the description that `pack` wrote into `data`.

    Raises:
        He2eelError: The bytes are truncated or corrupt.
    """
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise He2eelError(f"The saved weights are truncated or corrupt: {error}") from error
    return tensors, json.loads(tensors.pop(_DESCRIPTION).numpy().tobytes())


def agent_to_bytes(agent: Agent) -> bytes:
    """An agent's weights and description as one safetensors file, for `agent_from_bytes`."""
    encoder = describe_encoder(agent.encoder.transformer, agent.tokenizer)
    return pack(agent.state_dict(), agent.describe() | encoder)
