"""Two CUDA devices that compute on the CPU, and refuse what real ones refuse.

A tensor's device is a tag on its storage, so views share it. Not simulated: other threads and
processes, memory limits, cupy, and CUDA's own kernels. Autocast follows the CPU's rules.
"""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import thinc.api  # noqa: F401  It looks for a GPU once, on import, and must find none.
import torch
import torch._dynamo  # Likewise. Optimizers import it.
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
_TO_NUMPY = {"numpy", "__array__", "__dlpack__"}
# These take their other tensors from any device, and leave the result with the first.
_ACROSS_DEVICES = {"copy_", "expand_as", "reshape_as", "view_as", "is_same_size"}
_UNCHECKED = {"_has_compatible_shallow_copy_type", "_parse_to", "backward", "device"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray"}
_TO_PYTHON = {"tolist", "item", "__bool__", "__int__", "__float__", "__index__"}


class DeviceError(RuntimeError):
    """What CUDA would have refused."""


@contextmanager
def simulated_gpus(count=2, *, capability=(8, 0)):
    """Yields the GPUs. Their `synchronized` lists the device of each `torch.cuda.synchronize`.

    Their `copies` counts, by operation, each time that data goes from one device to another.
    """
    gpus = _Gpus(count)
    start_autocast = torch.autocast.__init__

    def autocast(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    def properties(device=None):
        gpus.resolve(device)
        major, minor = capability
        return SimpleNamespace(name="Simulated", major=major, minor=minor, total_memory=2**34)

    stand_ins = {
        "is_available": lambda: True,
        "is_initialized": lambda: gpus.is_initialized,
        "device_count": lambda: count,
        "current_device": lambda: gpus.resolve(None).index,
        "set_device": lambda device: setattr(gpus, "current", gpus.resolve(device).index),
        "synchronize": lambda device=None: gpus.synchronized.append(gpus.resolve(device)),
        "get_device_properties": properties,  # The name and the capability are read from these.
        "is_bf16_supported": lambda including_emulation=True: capability >= (8, 0),
        "is_current_stream_capturing": lambda: False,
        "manual_seed_all": lambda seed: None,  # They draw from the CPU's generator.
        "empty_cache": lambda: None,
    }
    with pytest.MonkeyPatch.context() as patch, gpus:
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch.autocast, "__init__", autocast)
        yield gpus


class _Gpus(TorchFunctionMode):
    def __init__(self, count):
        super().__init__()
        self.count, self.current, self.is_initialized, self.synchronized = count, 0, False, []
        self.copies = Counter()

    def resolve(self, device):
        """With its index. As with CUDA, the first use of a GPU initialises them."""
        if device is None or isinstance(device, int):
            device = torch.device("cuda", device)
        device = torch.device(device)
        if device.type != "cuda":
            return CPU if device.type == "cpu" else device
        index = self.current if device.index is None else device.index
        if index >= self.count:
            raise DeviceError(f"Invalid device ordinal: {device}")
        self.is_initialized = True
        return torch.device("cuda", index)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name in ("__get__", "__set__"):
            return _attribute(func, *args)
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if n_copies := self._n_copies(name, args, kwargs):
            self.copies[name] += n_copies
        if func is torch.autograd.grad:
            gradients = func(*args, **kwargs)
            return tuple(map(_tag_gradient, gradients, _tensors(args[1:2])))
        if name in _TO_NUMPY and _device(args[0]).type == "cuda":
            if not kwargs.get("force"):
                raise DeviceError(f"Can't convert a {_device(args[0])} tensor to NumPy.")
            return func(*args, **kwargs).copy()
        if kwargs.get("device") is not None:
            return self._create(func, args, kwargs)

        inputs = _tensors([*args, *kwargs.values()])
        devices = set(map(_device, inputs))
        if all(device.type != "cuda" for device in devices):
            return func(*args, **kwargs)
        if name in _CONSTRUCTORS and args and not isinstance(args[0], Tensor):
            return func(*args, **kwargs)  # A list of scalars is read number by number.
        device = devices.pop() if len(devices) == 1 else _common_device(name, args, kwargs)
        result = func(*args, **kwargs)
        storages = {id(tensor.untyped_storage()) for tensor in inputs}
        for tensor in _tensors([result]):
            if id(tensor.untyped_storage()) not in storages:
                _tag(tensor, device)
        return result

    def _n_copies(self, name, args, kwargs):
        """Of any operation but a move."""
        if name in _CONSTRUCTORS | {"new_tensor"}:
            data = args[name == "new_tensor"]
            usual = _device(args[0]) if isinstance(args[0], Tensor) else CPU
            target = usual if kwargs.get("device") is None else self.resolve(kwargs["device"])
            if isinstance(data, Tensor):
                return int(_device(data) != target)
            return sum(_device(tensor) != CPU for tensor in _tensors([data])) + (target != CPU)
        if name == "copy_":
            return int(isinstance(args[1], Tensor) and _device(args[0]) != _device(args[1]))
        if name in ("__getitem__", "__setitem__"):
            indexed, index, *assigned = args
            parts = [*(index if isinstance(index, tuple) else [index]), *assigned]
            return sum(_is_elsewhere(part, _device(indexed)) for part in parts)
        return int(name in _TO_NUMPY | _TO_PYTHON and _device(args[0]) != CPU)

    def _create(self, func, args, kwargs):
        device = self.resolve(kwargs["device"])
        result = func(*args, **{**kwargs, "device": CPU if device.type == "cuda" else device})
        if not isinstance(result, Tensor) or _device(result) == device:
            return result
        if func.__name__ in ("as_tensor", "asarray"):
            result = result.clone()  # It may share the source's memory.
        return _tag(result, device)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name == "cpu":
            device, dtype = CPU, None
        elif name == "cuda":
            device, dtype = self.resolve(args[0] if args else kwargs.get("device")), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = _device(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            device = _device(tensor) if device is None else self.resolve(device)
        if device != _device(tensor):
            self.copies[name] += 1
        real = CPU if device.type == "cuda" else device
        return _tag(tensor.to(real, dtype, copy=copy or device != _device(tensor)), device)


def _device(tensor):
    return getattr(tensor.untyped_storage(), "simulated_device", None) or tensor.device


def _is_elsewhere(value, device):
    """Whether an index or a value has to be brought there. One number of the host need not."""
    if isinstance(value, Tensor):
        return _device(value) != device and (value.dim() > 0 or _device(value) != CPU)
    return isinstance(value, list | tuple | range | np.ndarray) and device != CPU


def _tag(tensor, device):
    if device.type == "cuda":
        tensor.untyped_storage().simulated_device = device
    return tensor


def _tag_gradient(gradient, owner):
    """Autograd makes gradients out of this mode's sight."""
    return None if gradient is None else _tag(gradient, _device(owner))


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _attribute(accessor, tensor, *value):
    name = getattr(accessor.__self__, "__name__", None)
    if value:
        if name == "grad" and value[0] is not None:
            _same_device("grad", [tensor, value[0]])
        return accessor(tensor, *value)
    if name == "device":
        return _device(tensor)
    if name in ("is_cuda", "is_cpu"):
        return _device(tensor).type == name.removeprefix("is_")
    return _tag_gradient(tensor.grad, tensor) if name == "grad" else accessor(tensor)


def _common_device(name, args, kwargs):
    """Where the result lies, for the few operations whose tensors may be on several devices."""
    if name in _ACROSS_DEVICES:
        return _device(args[0])
    if name in ("__getitem__", "__setitem__"):
        indexed, index, *assigned = args
        # An index of no dimensions is read as a number, and assigning to a slice is a copy.
        indices = [tensor for tensor in _tensors([index]) if tensor.dim()]
        parts = index if isinstance(index, tuple) else (index,)
        scatters = indices or any(isinstance(part, list) for part in parts)
        values = [tensor for tensor in _tensors(assigned) if scatters and tensor.dim()]
        return _same_device(name, [indexed, *values, *(i for i in indices if _device(i) != CPU)])
    # A CPU's scalar may be an operand or a size. It may not be written to, or stacked.
    in_place = name.endswith("_") and (not name.endswith("__") or name.startswith("__i"))
    written = [*args[:in_place], kwargs.get("out")]
    listed = [value for value in args[:1] if not isinstance(value, Tensor)]
    operands = [t for t in _tensors([*args, *kwargs.values()]) if t.dim() or _device(t) != CPU]
    if name.startswith("_fused_"):  # An optimizer's counts of steps must be on the GPU too.
        listed = args
    return _same_device(name, _tensors([*written, *listed, *operands]))


def _same_device(name, tensors):
    first, *others = dict.fromkeys(map(_device, tensors))
    if others:
        raise DeviceError(f"Tensors on {first} and {others[0]} meet in `{name}`.")
    return first
