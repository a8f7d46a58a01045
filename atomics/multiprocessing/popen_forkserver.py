"""This is `multiprocessing.popen_forkserver` itself."""

from multiprocessing.popen_forkserver import *  # noqa: F403

from ._mirror import alias

alias(__name__)
