"""This is `multiprocessing.spawn` itself."""

from multiprocessing.spawn import *  # noqa: F403

from ._mirror import alias

alias(__name__)
