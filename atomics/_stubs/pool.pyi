from collections.abc import Callable, Iterator
from typing import Any

from .._codec.packer import Rules
from .base import Memory

def run_items(
    function: Callable[..., object],
    items: Iterator[Any],
    star: bool,
    journal: Memory,
    first_is_started: bool,
    by_id: Any,
    load_parcel: Callable[[bytes, Any], object],
    rules: Rules,
    pack_after: Callable[[Any, Exception], object],
    overflow: Callable[[Any], object],
    /,
) -> None: ...
def load_records(records: bytes, offset: int, values: list[Any], by_id: Any, /) -> int: ...
def read_items(
    source: Iterator[Any],
    items: list[Any],
    most: int,
    seconds: float,
    rules: Rules,
    flatten: Callable[[Any], bytes],
    pack_after: Callable[[Any, Exception], bytes],
    /,
) -> tuple[int, bool, bool]: ...
