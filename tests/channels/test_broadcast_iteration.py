"""A message that cannot be unpickled never passes for the end of a broadcast."""

import asyncio
import threading

import pytest

from atomics import Broadcast, Closed


def fail(kind):
    raise kind


class Unloadable:
    def __init__(self, kind):
        self.kind = kind

    def __reduce__(self):
        return fail, (self.kind,)


def first_in_a_task(rx):
    async def first():
        return await anext(rx, None)

    return asyncio.run(first())


@pytest.mark.parametrize("delay", [0, 0.05])
@pytest.mark.parametrize("kind", [StopIteration, StopAsyncIteration, Closed])
@pytest.mark.parametrize("first", [lambda rx: next(rx, None), first_in_a_task])
def test_iteration_raises_for_a_message_that_cannot_be_unpickled(first, kind, delay):
    channel = Broadcast(capacity_bytes=4096)
    with channel, channel.publisher() as tx, channel.subscriber() as rx:
        sender = threading.Timer(delay, tx.put, [Unloadable(kind)])
        sender.start()
        if not delay:
            sender.join()
        with pytest.raises((RuntimeError, kind)):
            first(rx)
        sender.join()
        tx.put(1)
        assert first(rx) == 1
