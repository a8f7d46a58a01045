"""This is `multiprocessing.shared_memory` itself."""

from multiprocessing.shared_memory import *  # noqa: F403

from ._mirror import alias

alias(__name__)
