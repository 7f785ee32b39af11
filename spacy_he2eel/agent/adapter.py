"""An agent as its heads and a low-rank change to the public encoder that it was trained from."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent, Architecture
from spacy_he2eel.agent.hugging_face import encoder_digest
from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.agent.tokenizer import PieceTokenizer

_ENCODER, _FROZEN = "encoder.transformer.", "sentence_encoder."
_LEFT, _RIGHT = ":left", ":right"


def keep_layers(transformer: Any, layers: Sequence[int]) -> None:
    """Drop the other layers of an encoder that is laid out as BERT is."""
    transformer.encoder.layer = torch.nn.ModuleList(transformer.encoder.layer[n] for n in layers)
    transformer.config.num_hidden_layers = len(layers)


def to_adapter(
    agent: Agent, base: Any, *, rank: int, layers: Sequence[int] = ()
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, and their description. A sentence encoder must be `base` itself.

    `layers` are those of `base` that the agent has, if it has not all. They alone stay in `base`.
    """
    digest, frozen = encoder_digest(base), agent.sentence_encoder
    if frozen and encoder_digest(frozen.transformer) != digest:
        raise ValueError("An adapter has one base, and this agent's sentence encoder is another.")
    if layers:
        keep_layers(base, layers)
    if base.config.num_hidden_layers != (
        depth := agent.encoder.transformer.config.num_hidden_layers
    ):
        raise ValueError(f"The agent has {depth} layers, so `layers` must name as many.")
    original, parameters, tensors = base.state_dict(), dict(agent.named_parameters()), {}
    for name, tensor in agent.state_dict().items():
        before = original.get(name.removeprefix(_ENCODER)) if name.startswith(_ENCODER) else None
        if name.startswith(_FROZEN) or (before is not None and torch.equal(before, tensor)):
            continue
        is_matrix = name in parameters and tensor.dim() == 2
        if before is not None and is_matrix and min(tensor.shape) > rank:
            left, sizes, right = torch.linalg.svd(tensor - before, full_matrices=False)
            roots = sizes[:rank].sqrt()
            tensors[name + _LEFT] = (left[:, :rank] * roots).half()
            tensors[name + _RIGHT] = (right[:rank] * roots[:, None]).half()
        else:  # Buffers stay exact: a KB's index belongs to their digest.
            tensors[name] = tensor.half() if is_matrix else tensor
    return tensors, {
        "architecture": asdict(agent.architecture),
        "labels": agent.labels,
        "has_sentence_encoder": frozen is not None,
        "encoder_digest": digest,
        "layers": list(layers),
    }


def from_adapter(
    tensors: Mapping[str, Tensor],
    description: Mapping[str, Any],
    base: Any,
    tokenizer: PieceTokenizer,
) -> Agent:
    """`base` becomes the agent's encoder, and is changed."""
    frozen = None
    if description["has_sentence_encoder"]:
        frozen = SentenceEncoder(copy.deepcopy(base), tokenizer)
    if layers := description.get("layers"):
        keep_layers(base, layers)
    architecture = Architecture.from_dict(
        description["architecture"], has_sentence_encoder=bool(frozen)
    )
    # Weights that are about to be replaced should not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        agent = Agent(base, tokenizer, architecture, description["labels"], frozen)
    weights = agent.state_dict()
    for name, tensor in weights.items():
        if name + _LEFT in tensors:
            # In double precision, so that the order of the sums does not show.
            change = tensors[name + _LEFT].double() @ tensors[name + _RIGHT].double()
            weights[name] = tensor + change.float()
        elif name in tensors or not name.startswith((_ENCODER, _FROZEN)):
            weights[name] = tensors[name]
    agent.load_state_dict(weights)
    return agent.eval()
