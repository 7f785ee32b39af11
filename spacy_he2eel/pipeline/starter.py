"""The model and the demo KB that come with the package."""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

from spacy_he2eel.agent.adapter import from_adapter, to_adapter
from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import keep_layers
from spacy_he2eel.agent.hugging_face import encoder_digest, load_encoder
from spacy_he2eel.agent.serialization import pack, unpack
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replacing
from spacy_he2eel.pipeline.settings import Tuning
from spacy_he2eel.pipeline.weights import load_agent

STARTER = "starter"
FORMAT_VERSION = 3
_FOLDER = Path(__file__).parent.parent / "starter"
WEIGHTS, DEMO_KB = _FOLDER / "starter.safetensors", _FOLDER / "entities.csv"
_ENCODER_VARIABLE = "HE2EEL_STARTER_ENCODER"
# As in configs/cpu.cfg, for faster fine-tuning.
_ENCODER_CONFIG = {"attention_probs_dropout_prob": 0.0}
_NAME, _PIN = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
# What the weights leave open, by its effect: releases differ in how they write it down.
_SETTINGS = "model_type hidden_act layer_norm_eps num_attention_heads is_decoder is_causal"
_PROBE = "Café ÅNGSTRÖM’s U.S.-made 東京\tco\u00adop, ﬁ 3.5% ☃ [SEP] " + "x" * 101
_BEHAVIOUR_DIGEST = "5434d936c32ad6eb63753fe8cd5bd155a1cad37358212ffa1ad031a991d3722d"


def read_starter(path: Path = WEIGHTS) -> tuple[Agent, Tuning]:
    """The agent and its tuning, on the public encoder that the file names."""
    tensors, description = unpack(path.read_bytes())
    base, tokenizer = _load_base(description["encoder"], description["encoder_digest"])
    if layers := description["layers"]:
        keep_layers(base, layers)
    agent = load_agent(description, from_adapter(tensors, base), base, tokenizer)
    return agent, Tuning.from_dict(description["tuning"])


def write_starter(agent: Agent, tuning: Tuning, path: Path) -> None:
    """Save an agent and its tuning to `path`, as the package ships the starter.

    The weights that its public encoder still has are left out.
    """
    name, layers = agent.architecture.origin["name"], list(agent.architecture.layers)
    if unsaved := agent.architecture.origin["transformer_config"].keys() - _ENCODER_CONFIG.keys():
        raise He2eelError(f"The starter's file cannot hold the encoder's {min(unsaved)!r}.")
    if agent.low_level.reader:
        raise He2eelError("The starter's file cannot hold a reader.")
    base, _ = load_encoder(name, {})
    description = {"format_version": FORMAT_VERSION, "tuning": asdict(tuning), "layers": layers}
    description |= {"encoder": name, "encoder_digest": encoder_digest(base), **agent.describe()}
    if layers:
        keep_layers(base, layers)
    with replacing(path) as unfinished:
        unfinished.write_bytes(pack(to_adapter(agent, base), description))


def _load_base(name: str, digest: str) -> tuple[Any, PieceTokenizer]:
    folder = os.environ.get(_ENCODER_VARIABLE)
    source = str(Path(folder).expanduser()) if folder else name
    revision = _PIN if name == _NAME else "main"
    cached = [try_to_load_from_cache(_NAME, file, revision=_PIN) for file in _FILES]
    if source == _NAME and all(isinstance(path, str) for path in cached):
        source = str(Path(str(cached[0])).parent)  # By name, even a pinned load asks the Hub.
    remedy = (
        f"Where there is a network, run `hf download {name} --revision {revision} --include "
        f"'*.json' --include '*.txt' --include '*.safetensors' --local-dir FOLDER` (90 MB). Then "
        f"set the environment variable {_ENCODER_VARIABLE} to that folder."
    )
    if folder and not Path(source).is_dir():
        raise He2eelError(f"{_ENCODER_VARIABLE} is {folder!r}, which is no folder. {remedy}")
    try:
        transformer, tokenizer = load_encoder(source, _ENCODER_CONFIG, revision=revision)
    except (He2eelError, ValueError) as error:
        raise He2eelError(f"Cannot load the starter's encoder, {source!r}. {remedy}") from error
    if encoder_digest(transformer) != digest:
        raise He2eelError(f"{source!r} has other weights than the starter was made for. {remedy}")
    facts: dict[str, Any] = {**tokenizer.to_dict(), "probe": tokenizer.starts([_PROBE], 128)}
    facts["definition"] = sorted(Tokenizer.from_str(facts["definition"]).get_vocab().items())
    facts |= {key: getattr(transformer.config, key, None) for key in _SETTINGS.split()}
    behaviour = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    if name == _NAME and behaviour != _BEHAVIOUR_DIGEST:
        raise He2eelError(f"{source!r} has another tokenizer or config than the starter. {remedy}")
    return transformer, tokenizer
