"""A dtype as JSON, rather than as a pickle, so that a scribbled one cannot run anything.

A spelling is a name or type string, a dict of fields, or [spelling, shape] for a subarray. What
these leave out is added as [spelling, [], extras], of which release 0.1 reads the first two.
"""

from __future__ import annotations

import ast
import copy
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._codec.array_format import without_objects
from .._errors import Corrupt

DType = np.dtype[Any]

# What NumPy, json and ast raise for nonsense. An exception from a signal handler has to pass.
_NONSENSE = (
    ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError, RecursionError,
)  # fmt: skip
_CACHE_SIZE = 256


def _spell_fields(dtype: Any, extras: bool) -> dict[str, Any]:
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(dtype.names),
        "formats": [_spell(field[0], extras) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) == 3 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _with_python_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(map(_with_python_numbers, value.items()))
    if type(value) in (list, tuple, set):
        return type(value)(map(_with_python_numbers, value))
    return value.item() if isinstance(value, np.generic) else value


def _spell_metadata(metadata: dict[Any, Any]) -> str:
    text = repr(_with_python_numbers(metadata))
    try:
        if ast.literal_eval(text) == metadata:
            return text
    except _NONSENSE:
        pass
    raise TypeError(
        f"a dtype's metadata must consist of Python literals, unlike {text}: "
        "view the array without it, or send it through a Queue"
    )


def _spell(dtype: DType, extras: bool) -> Any:
    spelling: Any
    more: dict[str, Any] = {}
    if dtype.subdtype is not None:
        spelling = [_spell(dtype.base, extras), list(dtype.shape)]
    elif dtype.names is not None and dtype.kind == "V":
        spelling = _spell_fields(dtype, extras)
    else:
        spelling = dtype.name if dtype.byteorder in "=|" and dtype.kind in "biufc" else dtype.str
        if dtype.names is not None:
            more["union"] = _spell_fields(dtype, extras)
    if dtype.type is np.record:
        more["record"] = True
    if dtype.metadata is not None:
        more["metadata"] = _spell_metadata(dict(dtype.metadata))
    return [spelling, [], more] if more and extras else spelling


def _with_extras(dtype: DType, extras: dict[str, Any]) -> DType:
    if "union" in extras:
        dtype = np.dtype((dtype, parse_dtype(extras["union"])))
    if "record" in extras:
        dtype = np.dtype((np.record, dtype))
    if "metadata" in extras:
        dtype = np.dtype(dtype, metadata=ast.literal_eval(extras["metadata"]))
    return dtype


def parse_dtype(spelling: Any) -> DType:
    if isinstance(spelling, list) and len(spelling) == 3:
        return _with_extras(parse_dtype(spelling[0]), spelling[2])
    if isinstance(spelling, list):
        spelling = (parse_dtype(spelling[0]), tuple(spelling[1]))
    elif isinstance(spelling, dict):
        spelling = {**spelling, "formats": [parse_dtype(part) for part in spelling["formats"]]}
    elif not isinstance(spelling, str):
        raise TypeError(f"{spelling!r} is not a dtype")
    return without_objects(np.dtype(spelling))


def spell_dtype(dtype: DType) -> Any:
    spelling = _spell(without_objects(dtype), True)
    if parse_dtype(json.loads(json.dumps(spelling))) != dtype:
        raise TypeError(f"dtype {dtype} is not one of NumPy's own: view the array as one that is")
    return spelling


def spell_as_version_1(dtype: DType) -> Any:
    return _spell(dtype, False)


def is_immutable(dtype: DType) -> bool:
    """Fields can be renamed in place, and metadata can hold lists."""
    return dtype.names is None and dtype.metadata is None and dtype.subdtype is None


def identity(dtype: Any) -> Hashable:
    """What tells dtypes apart. Their own == overlooks metadata, alignment, records and unions."""
    if dtype.names is not None:
        fields = dtype.fields
        parts = [(name, identity(fields[name][0]), fields[name][1:]) for name in dtype.names]
        inner: Hashable = (dtype.str, dtype.isalignedstruct, *parts)
    elif dtype.subdtype is not None:
        inner = (identity(dtype.base), dtype.shape)
    else:
        inner = dtype
    return inner, dtype.type, dtype.metadata is not None and repr(dtype.metadata)


def _has_titles(dtype: Any) -> bool:
    fields = dtype.base.fields
    return fields is not None and any(
        len(field) == 3 or _has_titles(field[0]) for field in fields.values()
    )


def unshared(dtype: DType) -> DType:
    """An equal dtype, whose fields can be renamed without effect on the given one."""
    if dtype.names is None:
        return dtype
    # The quicker copy, by newbyteorder, no longer finds a field by its title.
    return copy.deepcopy(dtype) if _has_titles(dtype) else dtype.newbyteorder("|")


class Spelled(NamedTuple):
    """A dtype as csrc/python/ends/ring_array.c wants it."""

    dtype: DType
    text: bytes
    itemsize: int
    is_immutable: bool


# The latest flat dtype is known by its address, which is much quicker than by its identity().
_latest: tuple[object, Spelled | None] = None, None
_texts: dict[Hashable, tuple[bytes, bool]] = {}
_dtypes: dict[bytes, DType] = {}


def _remember(cache: dict[Any, Any], key: Hashable, value: Any) -> None:
    if len(cache) >= _CACHE_SIZE:
        cache.clear()
    cache[key] = value


def _is_flat(dtype: DType) -> bool:
    """Whether all that can change is its own `names`."""
    return dtype.metadata is None and all(
        is_immutable(dtype[name].base) and dtype[name].metadata is None
        for name in dtype.names or ()
    )


def to_text(dtype: DType) -> Spelled:
    global _latest
    names, spelled = _latest
    if spelled is not None and spelled.dtype is dtype and dtype.names is names:
        return spelled
    key = identity(without_objects(dtype))
    if (known := _texts.get(key)) is None:
        known = json.dumps(spell_dtype(dtype)).encode(), _is_flat(dtype)
        _remember(_texts, key, known)
    text, is_flat = known
    spelled = Spelled(dtype, text, dtype.itemsize, is_immutable(dtype))
    if is_flat:
        _latest = dtype.names, spelled
    return spelled


def from_text(text: bytes) -> Spelled:
    if (dtype := _dtypes.get(text)) is None:
        try:
            dtype = parse_dtype(json.loads(text))
            if dtype.subdtype is not None or dtype.itemsize < 0:
                raise TypeError(f"no array has dtype {dtype}")
        except _NONSENSE as error:
            raise Corrupt(f"the next array's description is damaged: {error}") from None
        if b'"metadata"' not in text:  # Only parsing copies metadata.
            _remember(_dtypes, text, dtype)
    return Spelled(unshared(dtype), text, dtype.itemsize, is_immutable(dtype))
