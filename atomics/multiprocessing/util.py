"""This is `multiprocessing.util` itself."""

from multiprocessing.util import *  # noqa: F403

from ._mirror import alias

alias(__name__)
