"""`multiprocessing.sharedctypes`, with our definitions in place of its own."""

from multiprocessing.sharedctypes import *  # noqa: F403
from multiprocessing.sharedctypes import Synchronized as Synchronized
from multiprocessing.sharedctypes import SynchronizedArray as SynchronizedArray
from multiprocessing.sharedctypes import SynchronizedBase as SynchronizedBase
from multiprocessing.sharedctypes import SynchronizedString as SynchronizedString

from . import _ctypes
from ._mirror import overlay

overlay(__name__, _ctypes)
