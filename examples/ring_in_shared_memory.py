"""A counter and a ring inside a SharedMemory block that the program manages itself."""

import multiprocessing
from multiprocessing.shared_memory import SharedMemory

from atomics import Counter, Ring

RING_OFFSET = 128  # the counter comes first
CAPACITY = 4096


def produce(block: SharedMemory) -> None:
    with (
        Counter.from_buffer(block.buf) as sent,
        Ring.from_buffer(block.buf, RING_OFFSET, CAPACITY) as ring,
        ring.producer() as tx,
    ):
        for number in range(1000):
            tx.put(b"%d" % number)
            sent += 1


def main() -> None:
    # A new block is all zeroes, which is a counter at 0 and an empty ring.
    block = SharedMemory(create=True, size=RING_OFFSET + Ring.buffer_size(CAPACITY))
    try:
        child = multiprocessing.Process(target=produce, args=(block,), daemon=True)
        child.start()
        # Handles pin the block, so they are closed before it is.
        with (
            Counter.from_buffer(block.buf) as sent,
            Ring.from_buffer(block.buf, RING_OFFSET, CAPACITY) as ring,
            ring.consumer() as rx,
        ):
            total = sum(int(message) for message in rx)  # ends when the producer closes
            print(f"{sent} messages, which add up to {total}")
        child.join()
    finally:
        block.close()
        block.unlink()


if __name__ == "__main__":
    main()
