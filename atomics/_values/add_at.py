"""Turning the arguments of np.add.at into one call of the core."""

from __future__ import annotations

import operator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._codec.array_format import plain_array
from .._os.native import ffi, lib
from .cell_types import cell_type


def axes_of(view: NDArray[Any]) -> Any:
    lengths_and_strides = zip(view.shape, view.strides, strict=True)
    return ffi.new("at_axis[]", [{"length": n, "stride": step} for n, step in lengths_and_strides])


def _coordinates(shape: tuple[int, ...], indices: Any) -> list[NDArray[Any]]:
    """One integer array for each axis, all of one shape."""
    parts = indices if isinstance(indices, tuple) else (indices,)
    arrays = [plain_array(part) for part in parts]
    if len(arrays) == len(shape) and all(array.dtype.kind in "iu" for array in arrays):
        return list(np.broadcast_arrays(*arrays))
    # Slices, masks and missing axes: NumPy picks the coordinates out of a grid, and checks them.
    grids = np.indices(shape, sparse=True)
    return [np.asarray(np.broadcast_to(grid, shape)[indices]) for grid in grids]


def _integers(values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    given = plain_array(values)
    if given.dtype.kind in "fO" and not isinstance(values, np.ndarray):
        given = np.array(values, object)  # ints that no one dtype holds, unless it has floats
    if given.dtype.kind == "O":
        try:
            given = np.array([operator.index(v) for v in given.flat], object).reshape(given.shape)
        except TypeError as error:
            raise TypeError(f"cannot add these values to {dtype} without loss: {error}") from None
    elif given.size and given.dtype.kind not in "biu":
        raise TypeError(f"cannot add {given.dtype} values to {dtype} without loss")
    if np.can_cast(given.dtype, dtype) or not given.size:
        return given.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    for extreme in int(given.min()), int(given.max()):
        if not (limits.min or -limits.max) <= extreme <= limits.max:  # unsigned take either sign
            raise OverflowError(f"{extreme} does not fit in {dtype}")
    if given.dtype.kind == "O":
        given = np.array(given & (2**64 - 1), np.uint64)
    return given.astype(dtype)


def _floats(values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    given = plain_array(values)
    if given.dtype.kind == "O" and all(isinstance(v, Real) for v in given.flat):
        given = given.astype(np.float64)  # ints beyond 64 bits
    if given.dtype.kind not in "biuf":
        raise TypeError(f"cannot add {given.dtype} values to {dtype} without loss")
    try:
        with np.errstate(over="raise"):
            return given.astype(dtype, copy=False)
    except FloatingPointError:
        raise OverflowError(f"a value does not fit in {dtype}") from None


def _flat(array: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
    """As the core reads it, and not changed by the additions themselves."""
    flat = np.require(array, array.dtype.newbyteorder("="), ["C", "A"]).reshape(-1)
    return flat.copy() if np.may_share_memory(flat, target) else flat


def add_at(target: NDArray[Any], indices: Any, values: ArrayLike) -> None:
    if target.ndim == 0:
        chosen = np.zeros((), np.intp)[indices]
        return add_at(target.reshape(1), chosen, values)
    coordinates = _coordinates(target.shape, indices)
    shape = coordinates[0].shape
    amounts = (_floats if target.dtype.kind == "f" else _integers)(values, target.dtype)
    try:
        spread = np.broadcast_to(amounts, shape)
    except ValueError:
        raise ValueError(f"values of shape {amounts.shape} do not match {shape} indices") from None
    one_value = amounts.size == 1
    amounts = _flat(amounts if one_value else spread, target)
    coordinates = [_flat(array, target) for array in coordinates]

    axes = axes_of(target)
    for axis, array in zip(axes, coordinates, strict=True):
        axis.indices = ffi.cast("void *", array.ctypes.data)
        axis.index_type = cell_type(array.dtype).code
    first, code = ffi.cast("void *", target.ctypes.data), cell_type(target.dtype).code
    count = coordinates[0].size
    done = lib.at_cells_add_at(
        first, code, axes, target.ndim, count, ffi.from_buffer(amounts), one_value
    )
    if done < count:
        index = ", ".join(str(array[done]) for array in coordinates)
        raise IndexError(f"index [{index}], at {done}, is out of range for shape {target.shape}")
