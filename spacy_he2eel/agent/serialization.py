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
from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.errors import He2eelError

_DESCRIPTION = "description.json"


def load_encoder(
    name: str, overrides: Mapping[str, Any], *, setting: str = "name"
) -> tuple[Any, PieceTokenizer]:
    """A Hugging Face encoder and its tokenizer, by name or from a folder."""
    try:
        config = AutoConfig.from_pretrained(name, **overrides)
        transformer = AutoModel.from_pretrained(name, config=config, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(name)
    except OSError as error:
        raise He2eelError(
            f"Cannot load the encoder {name!r}. Set the model's `{setting}` to a Hugging Face "
            f"model or to a folder that holds one. {error}"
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
        raise He2eelError(f"The saved weights are truncated or corrupt: {error}") from error
    return tensors, json.loads(tensors.pop(_DESCRIPTION).numpy().tobytes())


def agent_to_bytes(agent: Agent) -> bytes:
    description = {
        "architecture": asdict(agent.architecture),
        "labels": agent.labels,
        **_describe(agent.encoder.transformer, agent.tokenizer),
    }
    if frozen := agent.sentence_encoder:
        description["sentence_encoder"] = _describe(frozen.transformer, frozen.tokenizer)
    return pack(agent.state_dict(), description)


def agent_from_bytes(data: bytes) -> Agent:
    weights, description = unpack(data)
    frozen = description.get("sentence_encoder")
    # Weights that are about to be replaced should not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        agent = Agent(
            *_as_described(description),
            Architecture(**description["architecture"]),
            description["labels"],
            SentenceEncoder(*_as_described(frozen)) if frozen else None,
        )
    agent.load_state_dict(weights)
    return agent.eval()


def _describe(transformer: Any, tokenizer: PieceTokenizer) -> dict[str, Any]:
    config = json.loads(transformer.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return {"encoder": config, "tokenizer": tokenizer.to_dict()}


def _as_described(description: Mapping[str, Any]) -> tuple[Any, PieceTokenizer]:
    """With random weights."""
    config = AutoConfig.for_model(**description["encoder"])
    transformer = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    return transformer, PieceTokenizer(**description["tokenizer"])
