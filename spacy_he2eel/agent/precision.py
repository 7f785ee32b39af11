"""Running a Hugging Face encoder in bf16, where it can."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor


class HasTransformer(Protocol):
    transformer: Any
    use_bf16: bool


def last_layer(owner: HasTransformer, device: torch.device, inputs: Mapping[str, Tensor]) -> Tensor:
    """One that fails in bf16 and works in fp32, as DeBERTa v1 does, stays in fp32."""
    if owner.use_bf16:
        try:
            with torch.autocast(device.type, torch.bfloat16):
                return owner.transformer(**inputs).last_hidden_state
        except RuntimeError as error:
            # The CPU's lack of memory has no class of its own.
            if isinstance(error, torch.OutOfMemoryError) or "memory" in str(error):
                raise
    with torch.autocast(device.type, torch.bfloat16, enabled=False):
        hidden = owner.transformer(**inputs).last_hidden_state
    owner.use_bf16 = False
    return hidden
