"""An agent as one safetensors file: weights, with the tokenizer and shapes as JSON beside them."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer

from spacy_he2eel.agent.agent import Agent, Architecture
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.errors import He2eelError

_DESCRIPTION = "description.json"


def load_encoder(name: str, overrides: Mapping[str, Any]) -> tuple[Any, PieceTokenizer]:
    """A Hugging Face encoder and its tokenizer, by name or from a folder."""
    try:
        config = AutoConfig.from_pretrained(name, **overrides)
        transformer = AutoModel.from_pretrained(name, config=config, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(name)
    except OSError as error:
        raise He2eelError(
            f"Cannot load the encoder {name!r}. Set the model's `name` to a Hugging Face model "
            f"or to a folder that holds one. {error}"
        ) from error
    return transformer, PieceTokenizer.from_hugging_face(tokenizer)


def pack(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> bytes:
    """Tensors and JSON in one safetensors file, which runs no code when it is read."""
    encoded = bytearray(json.dumps(description).encode())
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(
        {**copies, _DESCRIPTION: torch.frombuffer(encoded, dtype=torch.uint8)}
    )


def unpack(data: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise He2eelError(f"The saved weights are damaged or cut short: {error}") from error
    return tensors, json.loads(tensors.pop(_DESCRIPTION).numpy().tobytes())


def agent_to_bytes(agent: Agent) -> bytes:
    encoder_config = json.loads(agent.encoder.transformer.config.to_json_string(use_diff=False))
    encoder_config.pop("_name_or_path", None)
    description = {
        "architecture": asdict(agent.architecture),
        "labels": agent.labels,
        "encoder": encoder_config,
        "tokenizer": agent.tokenizer.to_dict(),
    }
    return pack(agent.state_dict(), description)


def agent_from_bytes(data: bytes) -> Agent:
    weights, description = unpack(data)
    config = AutoConfig.for_model(**description["encoder"])
    # Weights that are about to be replaced should not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        agent = Agent(
            AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False),
            PieceTokenizer(**description["tokenizer"]),
            Architecture(**description["architecture"]),
            description["labels"],
        )
    agent.load_state_dict(weights)
    return agent.eval()
