"""Where the agent runs, and at what precision."""

import os
import warnings

import torch
from thinc.api import get_current_ops

from spacy_he2eel.agent.agent import Agent

_IMPORTING_PROCESS = os.getpid()


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        # thinc chooses the card by making it torch's current one.
        setting = "cuda" if get_current_ops().name == "cupy" else "cpu"
    if setting != "cpu" and not torch.cuda.is_available():
        warnings.warn(
            f"he2eel's device is {setting!r}, but torch finds no GPU: using the CPU.", stacklevel=2
        )
        setting = "cpu"
    return torch.device(setting)


def place(agent: Agent, device: torch.device, precision: str) -> None:
    agent.to(device)
    use_bf16 = _has_fast_bf16(device) if precision == "auto" else precision == "bf16"
    agent.encoder.use_bf16 = use_bf16
    if agent.sentence_encoder:
        agent.sentence_encoder.use_bf16 = use_bf16


def stay_single_threaded_after_fork() -> None:
    """A forked child waits for ever on the thread pool of its parent, which it did not inherit."""
    if os.getpid() != _IMPORTING_PROCESS:
        torch.set_num_threads(1)


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    # Intel's AVX-512 runs bf16 at half the speed of fp32. SSE4a tells an AMD from it.
    is_amd = capabilities.get("sse4a")
    return bool(capabilities.get("amx_bf16") or (is_amd and capabilities.get("avx512_bf16")))
