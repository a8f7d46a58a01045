"""This is `multiprocessing.process` itself."""

from multiprocessing.process import *  # noqa: F403

from ._mirror import alias

alias(__name__)
