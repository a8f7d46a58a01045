"""This is `multiprocessing.resource_tracker` itself."""

from multiprocessing.resource_tracker import *  # noqa: F403
from multiprocessing.resource_tracker import ResourceTracker as ResourceTracker

from ._mirror import alias

alias(__name__)
