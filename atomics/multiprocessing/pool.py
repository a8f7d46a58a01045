"""`multiprocessing.pool`, with our definitions in place of its own."""

from multiprocessing.pool import *  # noqa: F403
from multiprocessing.pool import ApplyResult as ApplyResult
from multiprocessing.pool import AsyncResult as AsyncResult
from multiprocessing.pool import IMapIterator as IMapIterator
from multiprocessing.pool import IMapUnorderedIterator as IMapUnorderedIterator
from multiprocessing.pool import MapResult as MapResult

from . import _pool
from ._mirror import overlay

overlay(__name__, _pool)
