"""bf16 on a CPU, in level memory.

oneDNN compiles and keeps a kernel for each shape that it meets, and nearly every batch has a new
one. A thousand of them take hundreds of megabytes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ROW_BY_ROW = (functional.linear, functional.gelu)
_ROW_STEP, _FEWEST_ROWS = 128, 16


class FewShapes(TorchFunctionMode):
    """The layers get rows of padding. Attention is a small part, and in fp32 needs no oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _ROW_BY_ROW:
            rows = args[0].flatten(0, -2)
            padded = functional.pad(rows, (0, 0, 0, _rounded_up(len(rows)) - len(rows)))
            return func(padded, *args[1:], **kwargs)[: len(rows)].unflatten(0, args[0].shape[:-1])
        if func is functional.scaled_dot_product_attention:
            with torch.autocast("cpu", enabled=False):
                return func(*map(_in_fp32, args), **{k: _in_fp32(v) for k, v in kwargs.items()})
        return func(*args, **kwargs)


def _rounded_up(n_rows: int) -> int:
    if n_rows > _ROW_STEP:
        return -(-n_rows // _ROW_STEP) * _ROW_STEP
    return max(1 << (n_rows - 1).bit_length(), _FEWEST_ROWS)


def _in_fp32(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
