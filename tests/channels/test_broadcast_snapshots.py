"""A broadcast sends a message as it was when the put began."""

import asyncio

import numpy as np

from atomics import Broadcast


def test_a_frame_that_changes_while_put_async_waits_arrives_unchanged():
    async def main(tx, rx):
        frame = np.zeros(400_000, "u1")
        tx.put({"frame": frame})
        tx.put({"frame": frame})
        waiting = asyncio.create_task(tx.put_async({"frame": frame}))
        await asyncio.sleep(0.02)
        assert not waiting.done()
        frame[:] = 1
        rx.get()
        rx.get()
        await waiting
        assert not rx.get()["frame"].any()

    channel = Broadcast(capacity_bytes=1 << 20)
    with channel, channel.publisher() as tx, channel.subscriber() as rx:
        asyncio.run(main(tx, rx))
