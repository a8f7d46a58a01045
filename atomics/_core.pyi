from ._stubs.base import *  # noqa: F403
from ._stubs.broadcast import *  # noqa: F403
from ._stubs.codec import *  # noqa: F403
from ._stubs.dict import *  # noqa: F403
from ._stubs.queue import *  # noqa: F403
from ._stubs.ring import *  # noqa: F403
from ._stubs.sync import *  # noqa: F403
from ._stubs.values import *  # noqa: F403
