"""This is `multiprocessing.forkserver` itself."""

from multiprocessing.forkserver import *  # noqa: F403

from ._mirror import alias

alias(__name__)
