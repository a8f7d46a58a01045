"""How to make a pool's workers, and how their initializer reaches them."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from ..._codec.message import Parcel
from ..._os.launch import Descriptors, spawning_by
from ..functions.calls import CallPacker, Unpicklable, pack_assuming_names
from ..shared.shipping import for_all_workers


class WorkerSpec(NamedTuple):
    context: BaseContext
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    max_tasks: int | None
    max_memory: int | None
    task_timeout: float | None
    threads: Callable[[], dict[str, str]]  # This gives the variables that limit them.
    make_process: Callable[[BaseContext, Callable[..., None], tuple[Any, ...], str], BaseProcess]
    unpicklable_result: Callable[[Exception, object], Exception] | None
    copies_inherited: bool

    @property
    def method(self) -> str:
        return str(self.context.get_start_method())

    @property
    def limits_each_task(self) -> bool:
        """Then each item of a map has to be a task of its own."""
        return self.max_tasks is not None or self.max_memory is not None

    def check_picklable(self) -> None:
        """Raise now if the initializer or its arguments could not reach a worker."""
        if self.initializer is None or self.method == "fork":
            return
        try:
            with spawning_by(Descriptors()):
                pack_assuming_names((self.initializer, self.initargs))
        except RuntimeError as error:
            if "fork context" not in str(error):
                raise
            raise RuntimeError(
                "initargs has a lock, queue or Value from multiprocessing's fork context, which "
                'only a forked worker can use: make it with multiprocessing.get_context("spawn"), '
                'use its counterpart in atomics, or pass mp_context="fork"'
            ) from error


class Setup:
    """The initializer and its arguments.

    They are pickled while the process starts, the only time that multiprocessing hands over its own
    locks and queues. But they go through the worker's inbox, since a large first message blocks.
    """

    def __init__(self, spec: WorkerSpec, packer: CallPacker) -> None:
        self._call, self._packer = (spec.initializer, spec.initargs), packer
        self.parcel: Parcel | None = None
        self._descriptors: Descriptors | None = None

    def __iter__(self) -> Any:
        """A forked worker has this very object."""
        return iter(self._call)

    def __reduce__(self) -> tuple[Any, ...]:
        """Every worker gets the same message, unless that can be loaded only once."""
        if self._descriptors is not None:
            self._descriptors.give_again()
            return bool, (True,)
        try:
            with spawning_by(descriptors := Descriptors.of_starting_child()):
                message = self._packer.pack(self._call)
        except Unpicklable as unpicklable:
            raise unpicklable.args[0] from None
        self.parcel = for_all_workers(message)
        if descriptors.given or not getattr(message, "loads_once", False):
            self._descriptors = descriptors
        return bool, (True,)
