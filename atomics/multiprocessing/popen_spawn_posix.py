"""This is `multiprocessing.popen_spawn_posix` itself."""

from multiprocessing.popen_spawn_posix import *  # noqa: F403

from ._mirror import alias

alias(__name__)
