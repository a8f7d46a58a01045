"""This is `multiprocessing.connection` itself."""

from multiprocessing.connection import *  # noqa: F403
from multiprocessing.connection import Connection as Connection

from ._mirror import alias

alias(__name__)
