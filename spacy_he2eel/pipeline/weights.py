"""The loader: an agent from saved weights, of this release or an earlier one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import spacy_he2eel.released.inference  # noqa: F401  It registers the steps of a FirstAgent.
from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.architecture import Architecture
from spacy_he2eel.agent.hugging_face import encoder_as_described
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.agent.serialization import unpack
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.released.agent import FirstAgent
from spacy_he2eel.released.layouts import upgraded
from spacy_he2eel.released.sentence_encoder import SentenceEncoder


def agent_from_bytes(data: bytes) -> Agent:
    """The agent that `agent_to_bytes` saved, in this release or an earlier one, on the CPU."""
    weights, description = unpack(data)
    with torch.random.fork_rng(devices=[]):
        return load_agent(description, weights, *encoder_as_described(description))


def load_agent(
    description: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    transformer: Any,
    tokenizer: PieceTokenizer,
) -> Agent:
    """Build the described agent and load its weights, ready to link.

    Args:
        description: What `Agent.describe` gave, or an earlier release's equivalent.
        weights: Its state dict.
        transformer: Becomes the agent's encoder, and is changed.

    Raises:
        He2eelError: The weights are from a newer release.
    """
    if "layout" not in description:
        description, weights = upgraded(description, weights)
    if (layout := description["layout"]) not in (Agent.LAYOUT, FirstAgent.LAYOUT):
        raise He2eelError(
            f"These weights are from a newer release: {layout!r}. Upgrade spacy-he2eel."
        )
    architecture = Architecture.from_dict(description["architecture"])
    given = (transformer, tokenizer, architecture, description["labels"])
    # Weights that are about to be replaced should not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        if layout == Agent.LAYOUT:
            agent = Agent(*given)
            if reader := description.get("reader"):
                agent.set_reader(Reader(*encoder_as_described(reader)))
        else:
            frozen = description.get("sentence_encoder")
            agent = FirstAgent(*given, frozen and SentenceEncoder(*encoder_as_described(frozen)))
    agent.load_state_dict(weights)
    return agent.eval()
