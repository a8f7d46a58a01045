"""This is `multiprocessing.heap` itself."""

from multiprocessing.heap import *  # noqa: F403

from ._mirror import alias

alias(__name__)
