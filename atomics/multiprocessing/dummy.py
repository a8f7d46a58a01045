"""This is `multiprocessing.dummy` itself."""

from multiprocessing.dummy import *  # noqa: F403
from multiprocessing.dummy import Array as Array
from multiprocessing.dummy import DummyProcess as DummyProcess
from multiprocessing.dummy import Namespace as Namespace
from multiprocessing.dummy import Value as Value

from ._mirror import alias

alias(__name__)
