"""`multiprocessing.synchronize`, with our definitions in place of its own."""

from multiprocessing.synchronize import *  # noqa: F403
from multiprocessing.synchronize import Barrier as Barrier
from multiprocessing.synchronize import SemLock as SemLock

from . import _locks
from ._mirror import overlay

overlay(__name__, _locks)
