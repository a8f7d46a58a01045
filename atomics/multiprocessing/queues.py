"""`multiprocessing.queues`, with our definitions in place of its own."""

from multiprocessing.queues import *  # noqa: F403

from . import _queues
from ._mirror import overlay

overlay(__name__, _queues)
