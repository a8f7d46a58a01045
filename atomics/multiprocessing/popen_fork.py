"""This is `multiprocessing.popen_fork` itself."""

from multiprocessing.popen_fork import *  # noqa: F403

from ._mirror import alias

alias(__name__)
