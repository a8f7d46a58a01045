"""This is `multiprocessing.reduction` itself."""

from multiprocessing.reduction import *  # noqa: F403
from multiprocessing.reduction import AbstractReducer as AbstractReducer

from ._mirror import alias

alias(__name__)
