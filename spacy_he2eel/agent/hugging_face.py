"""Every way by which a Hugging Face encoder comes in. None runs code that is not installed."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.errors import He2eelError


def load_encoder(
    name: str, overrides: Mapping[str, Any], *, setting: str = "name", revision: str = "main"
) -> tuple[Any, PieceTokenizer]:
    """Load a Hugging Face encoder, in fp32, and its tokenizer.

    Args:
        name: A model on the Hub, or a folder.
        overrides: Changes to the encoder's config.
        setting: The setting that `name` came from, for the error's message.
        revision: A branch or commit on the Hub.

    Raises:
        He2eelError: It cannot be loaded, or is of a kind that may download code.
    """
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    # With `disable=None`, tqdm draws only on a terminal.
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{"disable": None, **kwargs}))
    try:
        config = AutoConfig.from_pretrained(name, **{**source, **overrides})
        options = {"config": config, "dtype": torch.float32, **_no_hub_kernels(config), **source}
        transformer = AutoModel.from_pretrained(name, use_kernels=False, **options)
        tokenizer = AutoTokenizer.from_pretrained(name, **source)
    except OSError as error:
        raise He2eelError(
            f"Cannot load the encoder {name!r}. Set the model's `{setting}` to a Hugging Face "
            f"model or to a folder that holds one. {error}"
        ) from error
    finally:
        set_tqdm_hook(hook)
    return transformer, PieceTokenizer.from_hugging_face(tokenizer)


def copy_encoder(transformer: Any, tokenizer: Any) -> tuple[Any, PieceTokenizer]:
    """Our own copy of the encoder and tokenizer that another component has loaded.

    The encoder is built anew, since a deep copy would keep its kernels.
    """
    description = describe_encoder(transformer, PieceTokenizer.from_hugging_face(tokenizer))
    copy, pieces = encoder_as_described(description)
    copy.load_state_dict(transformer.state_dict())
    return copy.eval(), pieces


def describe_encoder(transformer: Any, tokenizer: PieceTokenizer) -> dict[str, Any]:
    """The encoder's config and tokenizer as plain data, which `encoder_as_described` takes."""
    config = json.loads(transformer.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return {"encoder": config, "tokenizer": tokenizer.to_dict()}


def encoder_as_described(description: Mapping[str, Any]) -> tuple[Any, PieceTokenizer]:
    """The encoder, with random weights, and the tokenizer that `describe_encoder` described."""
    config = AutoConfig.for_model(**description["encoder"])
    options = {"dtype": torch.float32, "trust_remote_code": False, **_no_hub_kernels(config)}
    return AutoModel.from_config(config, **options), PieceTokenizer(**description["tokenizer"])


def encoder_digest(transformer: Any) -> str:
    """The SHA-256 of an encoder's weights, in hex, by which a copy of it is recognised."""
    digest = hashlib.sha256()
    for name, tensor in sorted(transformer.named_parameters()):
        if not name.startswith("pooler."):  # Unused, and drawn at random where it was not saved.
            digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


def _no_hub_kernels(config: Any) -> dict[str, Any]:
    """Options that overrule the config. Even `flash_attention_2` may be fetched from the Hub."""
    fetches_for_cuda = config.model_type in ("mra", "rwkv", "yoso") and torch.cuda.is_available()
    if fetches_for_cuda or getattr(config, "quantization_config", None):
        raise He2eelError("Quantized, MRA, RWKV and YOSO encoders may download code. Use another.")
    attention = "eager" if config._attn_implementation == "eager" else None
    return {"attn_implementation": attention, "experts_implementation": None}
