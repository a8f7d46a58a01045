"""One camera and three readers of different sorts. Each frame is written once.

The recorder needs every frame, and reads it in place. The detector is slow, and wants only the
newest. The preview is killed in the middle of a frame, and comes back.
"""

import multiprocessing
import time

import numpy as np

from atomics import Broadcast, Closed, Event

FRAMES, SHAPE = 120, (480, 640, 3)


def is_whole(message):
    return bool((message["frame"] == message["number"]).all())


def record(channel):
    numbers = []
    with channel.subscriber() as rx:
        try:
            while True:
                with rx.borrow() as message:
                    assert is_whole(message)
                    numbers.append(message["number"])
        except Closed:
            assert numbers == list(range(FRAMES))
    print(f"recorder: all {len(numbers)} frames")


def detect(channel):
    seen = 0
    with channel.subscriber(latest=True) as rx:
        for message in rx:
            assert is_whole(message)
            seen += 1
            time.sleep(0.05)  # This stands for the model.
        print(f"detector: {seen} frames, {rx.missed} skipped, the last was {message['number']}")


def freeze(channel, is_frozen):
    with channel.subscriber() as rx, rx.borrow():
        is_frozen.set()
        time.sleep(1000)


def preview(channel):
    with channel.subscriber() as rx:
        numbers = [message["number"] for message in rx if is_whole(message)]
    print(f"preview: back for frames {numbers[0]} to {numbers[-1]}")


def start(target, *args):
    process = multiprocessing.Process(target=target, args=args)
    process.start()
    return process


def shoot(tx, numbers):
    for number in numbers:
        frame = np.full(SHAPE, number, "uint8")
        tx.put({"number": number, "time": time.time(), "frame": frame})
        time.sleep(0.002)


def main():
    with Broadcast(capacity_bytes=8 << 20) as channel, channel.publisher() as tx:
        is_frozen = Event()
        readers = [start(record, channel), start(detect, channel)]
        first_preview = start(freeze, channel, is_frozen)
        tx.wait_for_subscribers(3)
        shoot(tx, range(5))

        is_frozen.wait()
        first_preview.kill()
        first_preview.join()
        shoot(tx, range(5, FRAMES // 2))  # The dead subscriber is dropped, with its frame.

        readers.append(start(preview, channel))
        tx.wait_for_subscribers(3)
        shoot(tx, range(FRAMES // 2, FRAMES))
    for reader in readers:
        reader.join()
        assert reader.exitcode == 0


if __name__ == "__main__":
    main()
