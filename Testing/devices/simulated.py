"""A stand-in for a CUDA device, which computes on the CPU and refuses what CUDA refuses.

Its tensors are ordinary ones whose storage is marked, so views, parameters and autograd need no help. They report the
device cuda:0, so the engine takes its GPU branches. Of a real GPU's rounding it knows only TF32,
and of its speed nothing.
"""

import sys
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import guidedmorph

GPU = torch.device("cuda", 0)
SYNCHRONISATIONS = ("read", "download", "shape", "upload")
"""The host waits: for a scalar, a copy from the device, a size that depends on values, or a blocking copy to it."""

_ENGINE = str(Path(guidedmorph.__file__).parent)
_WHERE = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "equal", "allclose"}
_READS |= {"linalg_solve", "linalg_inv", "inverse", "linalg_cholesky", "linalg_eigh", "linalg_svd"}  # to check errors
_SHAPES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_MAY_MIX = {"_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "tensordot", "linear"}
_CONVOLUTIONS = {f"{name}{axes}d" for name in ("conv", "conv_transpose") for axes in (1, 2, 3)}
_FLOATS_ONLY = _PRODUCTS | _CONVOLUTIONS | {f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in (1, 2, 3)}


class DeviceError(Exception):
    """CUDA would refuse this. It is no RuntimeError, so that no handler in the engine takes it for bad input."""


class Simulated(TorchFunctionMode):
    def __init__(self, counts_launches):
        super().__init__()
        self.events = defaultdict(Counter)  # kind -> the engine's functions, innermost first -> how often
        self.bytes = self.peak_bytes = 0
        self.peak_place = ()
        self._launches = _Launches(self) if counts_launches else nullcontext()

    def count(self, *kinds, within=None):
        """How many events of these kinds there were, in all or during calls of one function."""
        return sum(n for kind in kinds for place, n in self.events[kind].items() if not within or within in place)

    def note(self, kind):
        frame, names = sys._getframe(1), []
        while frame:
            if frame.f_code.co_filename.startswith(_ENGINE):
                names.append(f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_qualname.split('.<')[0]}")
            frame = frame.f_back
        self.events[kind][place := tuple(dict.fromkeys(names))] += 1
        return place

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__":
            if function in _WHERE and _is_on_gpu(args[0]):
                return _WHERE[function]
            found = function(*args)
            return self._placed(found) if isinstance(found, Tensor) and _is_on_gpu(args[0]) else found
        if name in ("__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(function, args, kwargs)
        tensors = _tensors((*args, *kwargs.values()))
        on_host = [tensor for tensor in tensors if not _is_on_gpu(tensor)]
        is_on_gpu = len(on_host) < len(tensors)
        if kwargs.get("device") is not None:
            is_wanted = torch.device(kwargs["device"]).type == "cuda"
            if is_wanted and name in _FROM_DATA and not is_on_gpu:
                self.note("upload")
                return self._placed(function(*args, **kwargs | {"device": "cpu"}).clone())
            if not is_wanted:
                return function(*args, **kwargs)
            kwargs = kwargs | {"device": "cpu"}
        elif not is_on_gpu:
            return function(*args, **kwargs)
        elif name == "copy_" and on_host:
            self.note("upload" if _is_on_gpu(args[0]) else "download")
            return function(*args, **kwargs)
        else:
            self._check(name, args, kwargs, tensors, on_host)
        if _uses_tf32(name) and args[0].dtype == torch.float32 and min(args[0].ndim, args[1].ndim) > 1:
            args = (*map(_as_tf32, args[:2]), *args[2:])
        with self._launches, _as_autocast_says():
            found = function(*args, **kwargs)
        for tensor in _tensors((found,)):
            self._placed(tensor)
        return found

    def _check(self, name, args, kwargs, tensors, on_host):
        if name in ("numpy", "__array__"):
            raise DeviceError("A tensor on the GPU cannot become an array; copy it to the host first.")
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
        elif on_host and name not in _MAY_MIX:
            is_in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
            written = _tensors((kwargs.get("out"), args[0] if is_in_place else None))
            is_joining = name in ("stack", "cat")  # elsewhere a host scalar is passed by value
            if is_joining or any(tensor.ndim for tensor in on_host) or not all(map(_is_on_gpu, written)):
                raise DeviceError(f"{name} was given tensors on two devices.")
        if name in _FLOATS_ONLY and not tensors[0].is_floating_point():
            raise DeviceError(f"{name} has no CUDA kernel for {tensors[0].dtype}.")
        if name in _READS:
            self.note("read")
        elif name in _SHAPES or (name == "where" and len(args) + len(kwargs) == 1):
            self.note("shape")
        elif name == "new_tensor":
            self.note("upload")

    def _check_indexing(self, target, index, value=None):
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
        on_gpu = [part for part in arrays if isinstance(part, Tensor) and _is_on_gpu(part)]
        is_value_on_host = isinstance(value, Tensor) and not _is_on_gpu(value) and value.ndim
        if (on_gpu and not _is_on_gpu(target)) or (arrays and is_value_on_host):
            raise DeviceError("Indexing was given tensors on two devices.")
        if not _is_on_gpu(target):
            self.note("download")
        for _ in range(len(arrays) - len(on_gpu) + bool(is_value_on_host)):
            self.note("upload")
        is_fill = value is not None and not isinstance(value, Tensor) and len(arrays) == 1  # becomes masked_fill_
        for part in _tensors(parts):
            if _is_on_gpu(part) and part.dtype == torch.bool and not is_fill:
                self.note("shape")
            elif _is_on_gpu(part) and not part.ndim:
                self.note("read")

    def _moved(self, function, args, kwargs):
        source, rest, kwargs = args[0], args[1:], dict(kwargs)
        was_on_gpu, must_copy, name = _is_on_gpu(source), kwargs.pop("copy", False), function.__name__
        if name in ("cpu", "cuda"):
            is_wanted, dtype = name == "cuda", None
        elif rest and isinstance(rest[0], Tensor):
            is_wanted, dtype = _is_on_gpu(rest[0]), rest[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*rest, **kwargs)
            is_wanted = device.type == "cuda" if device else was_on_gpu
        if is_wanted != was_on_gpu:
            is_queued = is_wanted and kwargs.get("non_blocking")
            self.note("launch" if is_queued else "upload" if is_wanted else "download")
        with self._launches if is_wanted and was_on_gpu else nullcontext():
            layout = kwargs.get("memory_format", torch.preserve_format)
            found = source.to(dtype or source.dtype, copy=must_copy or is_wanted != was_on_gpu, memory_format=layout)
        return self._placed(found) if is_wanted else found

    def _placed(self, tensor):
        storage = tensor.untyped_storage()
        if not hasattr(storage, "on_gpu"):
            storage.on_gpu = weakref.finalize(storage, self._free, size := storage.nbytes())
            self.bytes += size
            if self.bytes > self.peak_bytes:
                self.peak_bytes, self.peak_place = self.bytes, self.note("peak")
        return tensor

    def _free(self, size):
        self.bytes -= size


class _Launches(TorchDispatchMode):
    """Counts the operators that compute. Each launches at least one kernel."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with self:  # in inference mode an operator such as matmul or reshape arrives whole
            if (found := operator.decompose(*args, **kwargs or {})) is not NotImplemented:
                return found
        name = operator.__name__.split(".")[0]
        if not (operator.is_view or "empty" in name or name in ("_unsafe_view", "_local_scalar_dense")):
            self._gpu.note("launch")
        return operator(*args, **kwargs or {})


def _is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def _tensors(items):
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += _tensors(item)
    return found


def _uses_tf32(name):
    """As PyTorch's switches say. By default convolutions do, and products do not."""
    if name in _PRODUCTS:
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return name in _CONVOLUTIONS and torch.backends.cudnn.conv.fp32_precision == "tf32"


def _as_tf32(values):
    """Rounded to ten bits of mantissa. The gradient passes through."""
    plain = values.detach()
    return values + (((plain.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32) - plain)


def _as_autocast_says():
    """The CPU's half precision stands in for CUDA's."""
    return torch.autocast("cpu", torch.float16) if torch.is_autocast_enabled("cuda") else nullcontext()


@contextmanager
def simulated_gpu(counts_launches=False):
    """Within it PyTorch finds one GPU, on this thread and on any that starts."""
    answers = {"is_available": True, "device_count": 1, "is_current_stream_capturing": False, "current_device": 0}
    answers |= {"is_bf16_supported": True}
    replaced = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    gpu, run = Simulated(counts_launches), threading.Thread.run

    def run_with_gpu(thread):
        with gpu:
            run(thread)

    with patch.multiple(torch.cuda, **replaced), patch.object(threading.Thread, "run", run_with_gpu), gpu:
        yield gpu
