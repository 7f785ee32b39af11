"""In bf16 on a CPU, each new shape costs memory for good."""

from random import Random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode


class KernelsInBf16(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(name in func.__name__ for name in ("mm", "gelu", "attention")):
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
            if tensors[0].dtype == torch.bfloat16:
                self.shapes.add((func, *(tensor.shape for tensor in tensors)))
        return func(*args, **kwargs or {})


@pytest.fixture
def encode(untrained):
    encoder = untrained.get_pipe("he2eel").agent.encoder.eval().cpu()

    @torch.no_grad()
    def encode(n_windows, n_pieces, *, use_bf16):
        encoder.use_bf16 = use_bf16
        ids = torch.randint(100, (n_windows, n_pieces), generator=torch.manual_seed(0))
        mask = torch.arange(n_pieces) < n_pieces - torch.arange(n_windows)[:, None] % n_pieces
        return encoder.transform(input_ids=ids, attention_mask=mask.long())

    return encode


def test_many_sizes_of_batch_need_few_kernels(encode):
    rng = Random(0)
    with KernelsInBf16() as kernels:
        for _ in range(40):
            encode(rng.randint(1, 8), rng.randint(1, 64), use_bf16=True)
    assert 0 < len(kernels.shapes) <= 24


@pytest.mark.parametrize("size", [(1, 1), (3, 11), (2, 64), (5, 37)])
def test_the_padding_does_not_show(encode, size):
    exact = encode(*size, use_bf16=False)
    torch.testing.assert_close(encode(*size, use_bf16=True).float(), exact, atol=0.02, rtol=0)
