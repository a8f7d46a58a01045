"""Making the standard module's own factories give our objects."""

import multiprocessing
import sys
from multiprocessing import context as standard
from multiprocessing import spawn, util
from typing import Any

from ._contexts import Context

# A child runs this before it has its parent's sys.path, and before it imports the main script.
_IN_CHILD = """
import sys
sys.path += path
from atomics.multiprocessing import install
install()
"""

_standard_preparation, _standard_launch = spawn.get_preparation_data, util.spawnv_passfds


class _InstallOnLoad:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_IN_CHILD, {"path": [*sys.path]})


def _launch(program: Any, arguments: list[Any], descriptors: Any) -> int:
    """A fork server imports the script and its other preloads before any child has settings."""
    server = "from multiprocessing.forkserver import main"
    first = f"exec({_IN_CHILD!r}, dict(path={[*map(str, sys.path)]!r})); "
    arguments = [first + each if server in str(each) else each for each in arguments]
    return _standard_launch(program, arguments, descriptors)


def install() -> None:
    """Make `multiprocessing` itself give our queues, locks, shared ctypes and pools.

    That holds in this process and in those that it starts. Call it before importing a library that
    says `from multiprocessing import Queue`, since that name is bound only once.
    """
    from .._os.launch import extra_settings  # It is slow to import.

    for name, factory in vars(Context).items():
        if name[0].isupper():
            setattr(standard.BaseContext, name, factory)
            setattr(multiprocessing, name, getattr(standard._default_context, name))
    extra_settings["atomics"] = _InstallOnLoad()
    spawn.get_preparation_data = lambda name: _standard_preparation(name) | extra_settings
    util.spawnv_passfds = _launch  # type: ignore[assignment]
