"""Where the agent runs and at what precision, in any thread or forked process."""

import os
import threading
import warnings

import torch
from thinc.api import get_current_ops

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.errors import He2eelError

# One for all components, since transformers cannot load two models at once.
loading = threading.RLock()
_forked_after_cuda = _had_cuda = False


class DeviceChoice:
    """thinc's ops and torch's current GPU are each thread's own, so it remembers its maker's."""

    def __init__(self) -> None:
        self._maker, self._makers_device = threading.get_ident(), _spacys_device()

    def resolve(self, setting: str) -> torch.device:
        """The device for the `device` setting. "auto" follows `spacy.prefer_gpu`.

        Where that device cannot be used, it warns and gives the CPU.

        Raises:
            He2eelError: A GPU is asked for in a process that was forked after CUDA had started.
        """
        device, problem = _spacys_device() if setting == "auto" else setting, None
        if setting == "auto" and device == "cpu" and threading.get_ident() != self._maker:
            device = self._makers_device
            if device == "cpu" and torch.cuda.is_initialized():
                problem = (
                    "This thread cannot tell whether another chose a GPU. Set he2eel's `device`"
                )
        if device == "mps":
            problem = "he2eel does not run on Apple's MPS"
        elif device != "cpu":
            refuse_after_fork()
            if not torch.cuda.is_available():
                problem = f"he2eel's device is {device!r}, but torch finds no GPU"
        if problem:
            warnings.warn(f"{problem}: using the CPU.", stacklevel=2)
        return torch.device("cpu" if problem else device)


def place(agent: Agent, device: torch.device, precision: str) -> None:
    """Move the agent to `device` and set its precision. "auto" is bf16 where that is fast."""
    agent.to(device)
    agent.set_precision(bf16=_has_fast_bf16(device) if precision == "auto" else precision == "bf16")


def refuse_after_fork() -> None:
    """Raise He2eelError if this process was forked after CUDA had started."""
    if _forked_after_cuda:
        raise He2eelError(
            "he2eel cannot use a GPU in a process that was forked after CUDA had started. On a "
            "GPU, leave n_process at 1, or call multiprocessing.set_start_method('spawn') first."
        )


def _spacys_device() -> str:
    """What `spacy.prefer_gpu` chose in this thread. It makes its card torch's current one."""
    name = get_current_ops().name
    return (
        f"cuda:{torch.cuda.current_device()}"
        if name == "cupy"
        else "mps"
        if name == "mps"
        else "cpu"
    )


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    # Intel's AVX-512 runs bf16 at half the speed of fp32. SSE4a tells an AMD from it.
    is_amd = capabilities.get("sse4a")
    return bool(capabilities.get("amx_bf16") or (is_amd and capabilities.get("avx512_bf16")))


def _before_fork() -> None:
    global _had_cuda
    _had_cuda = _forked_after_cuda or torch.cuda.is_initialized()


def _after_fork() -> None:
    global _forked_after_cuda, loading
    _forked_after_cuda, loading = _had_cuda, threading.RLock()
    # Or the child would wait for ever on its parent's thread pool, which it did not inherit.
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
