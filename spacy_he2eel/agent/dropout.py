"""Dropout from random bytes. On a CPU, torch's own takes a sixth of an encoder's training step."""

import torch
from torch import Tensor, nn


class ByteDropout(nn.Dropout):
    """One 64-bit draw decides eight values, so the rate is rounded to a 256th."""

    def forward(self, input: Tensor) -> Tensor:
        dropped = round(256 * self.p)
        if not (self.training and input.is_cpu and 0 < dropped < 256):
            return super().forward(input)
        draws = torch.empty(input.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.uint8)[: input.numel()].view(input.shape) >= dropped
        return input * kept.view(torch.uint8).to(input.dtype).mul_(256 / (256 - dropped))


def use_byte_dropout(module: nn.Module) -> None:
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, ByteDropout(child.p).train(child.training))
