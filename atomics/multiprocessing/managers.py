"""This is `multiprocessing.managers` itself."""

from multiprocessing.managers import *  # noqa: F403
from multiprocessing.managers import BaseListProxy as BaseListProxy
from multiprocessing.managers import DictProxy as DictProxy
from multiprocessing.managers import ListProxy as ListProxy
from multiprocessing.managers import Namespace as Namespace
from multiprocessing.managers import RemoteError as RemoteError
from multiprocessing.managers import Server as Server
from multiprocessing.managers import ValueProxy as ValueProxy

from ._mirror import alias

alias(__name__)
