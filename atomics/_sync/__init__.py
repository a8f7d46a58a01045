"""Event, Semaphore and Barrier."""

from .barrier import Barrier
from .event import Event
from .semaphore import Semaphore

__all__ = ["Barrier", "Event", "Semaphore"]
