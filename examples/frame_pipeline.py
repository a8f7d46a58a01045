"""1080p frames pass through three processes. A stage that dies is named and restarted.

    camera --ring--> invert --ring--> measure

A stage lets go of a frame only after passing it on, so a death may repeat a frame but never loses
or tears one. To show that, this program kills each stage once.
"""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import wait

import numpy as np

from atomics import Closed, Counter, PeerLost, Ring, SharedArray

FRAMES = 120
FRAME = np.dtype([("pixels", "uint8", (1080, 1920, 3)), ("number", "int64")])
MAX_RESTARTS = 10


def repeat(step: Callable[[], object]) -> None:
    """Until the stream ends; if a neighbour dies, go on with its successor."""
    while True:
        try:
            step()
        except PeerLost as lost:
            lost.end.wait_for_peer()
        except (Closed, StopIteration):
            return


def camera(raw: Ring, taken: Counter) -> None:
    def step() -> None:
        number = taken.value
        if number == FRAMES:
            raise StopIteration
        with tx.reserve_array((), FRAME) as frame:  # drawn straight into the ring
            frame["number"], frame["pixels"] = number, number % 256
        taken.increment()

    with raw.producer() as tx:
        repeat(step)


def invert(raw: Ring, inverted: Ring) -> None:
    def step() -> None:
        with rx.borrow_array() as frame, tx.reserve_array((), FRAME) as result:
            result["number"] = frame["number"]
            np.invert(frame["pixels"], out=result["pixels"])

    with raw.consumer() as rx, inverted.producer() as tx:
        repeat(step)


def measure(inverted: Ring, extremes: SharedArray, measured: Counter) -> None:
    def step() -> None:
        with rx.borrow_array() as frame:  # filed by number, so a repeat does no harm
            extremes[int(frame["number"])] = frame["pixels"].min(), frame["pixels"].max()
        measured.increment()

    with inverted.consumer() as rx:
        repeat(step)


def main() -> None:
    raw, inverted = (Ring(capacity_bytes=3 * FRAME.itemsize) for _ in range(2))
    extremes, taken, measured = SharedArray((FRAMES, 2), "uint8"), Counter(), Counter()
    arguments: dict[Callable[..., None], tuple[object, ...]] = {
        camera: (raw, taken),
        invert: (raw, inverted),
        measure: (inverted, extremes, measured),
    }

    def start(stage: Callable[..., None]) -> multiprocessing.Process:
        process = multiprocessing.Process(target=stage, args=arguments[stage], daemon=True)
        process.start()
        return process

    running = {stage: start(stage) for stage in arguments}
    sabotage = {stage: FRAMES * (place + 1) // 5 for place, stage in enumerate(arguments)}
    restarts = 0
    while running:
        wait([process.sentinel for process in running.values()], 0.005 if sabotage else None)
        for stage, process in list(running.items()):
            if stage in sabotage and measured >= sabotage[stage]:
                del sabotage[stage]
                process.kill()
            if (exitcode := process.exitcode) == 0:
                del running[stage]
            elif exitcode is not None:
                if (restarts := restarts + 1) > MAX_RESTARTS:
                    raise SystemExit(f"{stage.__name__} keeps dying")
                print(f"{stage.__name__} died with exit code {exitcode}: restarting it")
                running[stage] = start(stage)

    expected = 255 - np.arange(FRAMES) % 256
    intact = (extremes.array == expected[:, None]).all(axis=1).sum()
    print(f"{intact} of {FRAMES} frames arrived intact")


if __name__ == "__main__":
    main()
