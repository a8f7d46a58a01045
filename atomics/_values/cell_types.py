"""The dtypes that have atomic operations."""

from typing import Any, NamedTuple

from .._os.native import lib


class CellType(NamedTuple):
    name: str
    code: int
    size: int


CELL_TYPES = {
    name: CellType(name, getattr(lib, f"AT_{name.upper()}"), bits // 8)
    for family, widths in (("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)), ("float", (32, 64)))
    for bits in widths
    for name in [f"{family}{bits}"]
}
_NAMES = {(name[0], cell.size): name for name, cell in CELL_TYPES.items()}


def cell_type(dtype: Any) -> CellType:
    if isinstance(dtype, str) and dtype in CELL_TYPES:
        return CELL_TYPES[dtype]
    import numpy as np

    resolved = np.dtype(dtype)
    name = _NAMES.get((resolved.kind, resolved.itemsize))  # `resolved.name` takes microseconds.
    if dtype is None or not resolved.isnative or name is None:
        raise TypeError(
            f"atomic operations need one of {', '.join(CELL_TYPES)} in native byte order, "
            f"not {dtype!r}"
        )
    return CELL_TYPES[name]
