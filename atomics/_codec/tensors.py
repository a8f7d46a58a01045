"""PyTorch tensors inside messages. Torch is never imported unless a tensor has arrived.

Data is copied by NumPy, because torch's threads can hang in a forked child, and is found by its
address, because `Tensor.numpy` lacks some dtypes and stops the sender from resizing the tensor.
"""

import sys
from importlib import import_module
from operator import methodcaller
from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any

from .._naming import stable
from .arrays import own_memory


def is_tensor_class(kind: type) -> bool:
    """Subclasses say for themselves how they are pickled."""
    torch = sys.modules.get("torch")
    return hasattr(torch, "nn") and kind in (torch.Tensor, torch.nn.Parameter)  # type: ignore[union-attr]


def _is_dense_on_cpu(tensor: Any) -> bool:
    strided = tensor.layout is sys.modules["torch"].strided
    return strided and tensor.is_cpu and not (tensor.is_nested or tensor.is_quantized)


def is_in_private_memory(obj: Any) -> bool:
    """Whether this is a tensor or storage that multiprocessing would move into shared memory."""
    torch = sys.modules.get("torch")
    if torch is None or not type(obj).__module__.startswith("torch"):
        return False
    if torch.is_storage(obj):
        storage = getattr(obj, "_untyped_storage", obj)  # A typed one warns of every use.
        return not storage.is_shared()
    if not torch.is_tensor(obj) or obj.is_cuda:
        return False
    return not (_is_dense_on_cpu(obj) and obj.is_shared())


def _elements(tensor: Any, axes: list[int]) -> Any:
    """The tensor's bytes, with its axes in this order."""
    import numpy as np

    width, shape, strides = tensor.element_size(), tensor.shape, tensor.stride()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": f"u{width}" if width <= 8 else f"V{width}",
        "shape": tuple([shape[axis] for axis in axes]),
        "strides": tuple([strides[axis] * width for axis in axes]),
    }
    keeper = SimpleNamespace(__array_interface__=interface, storage=tensor.untyped_storage())
    return np.asarray(keeper).ravel().view("B")


def reduce_tensor(tensor: Any) -> Any:
    """By value. The order of its axes in memory is kept, and gaps between elements are not."""
    if not _is_dense_on_cpu(tensor):
        return NotImplemented
    values = tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor
    shape, axes = tuple(tensor.shape), list(range(tensor.ndim))
    if not values.is_contiguous() and 0 not in (strides := values.stride()):
        axes.sort(key=strides.__getitem__, reverse=True)
    if values.numel() and not values.data_ptr():  # It has no memory of its own.
        return NotImplemented
    data = PickleBuffer(_elements(values, axes) if values.numel() else b"")
    dtype = str(tensor.dtype).removeprefix("torch.")
    is_parameter = type(tensor) is not sys.modules["torch"].Tensor
    arguments = (data, shape, tuple(axes), dtype, tensor.requires_grad, is_parameter)
    if attributes := vars(tensor):
        return rebuild_tensor, arguments, attributes, None, None, set_attributes
    return rebuild_tensor, arguments


def is_untyped_cpu_storage(obj: Any) -> bool:
    return type(obj) is getattr(sys.modules.get("torch"), "UntypedStorage", None) and (
        obj.device.type == "cpu"
    )


def reduce_storage(storage: Any) -> Any:
    """It goes as a tensor of bytes, because torch cannot load its own pickle of it."""
    torch = sys.modules["torch"]
    as_bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return methodcaller("untyped_storage"), (as_bytes,)


@stable
def set_attributes(tensor: Any, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


@stable
def rebuild_tensor(
    data: Any,
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    dtype_name: str,
    requires_grad: bool,
    is_parameter: bool,
) -> Any:
    torch = import_module("torch")
    dtype = getattr(torch, dtype_name)
    if 0 in shape:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
    else:
        data = own_memory(data)
        if memoryview(data).readonly:  # Torch has no read-only tensors.
            data = bytearray(data)
        strides, step = [0] * len(shape), 1
        for axis in reversed(axes):
            strides[axis], step = step, step * shape[axis]
        tensor = torch.frombuffer(data, dtype=dtype).as_strided_(shape, strides)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor
