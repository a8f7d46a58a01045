"""A scheduler broadcasts each step to four workers, and gathers their replies with `wait`.

Each worker owns a quarter of a weight matrix. The scheduler also waits on their sentinels, so it
notices even a worker that dies before it has claimed its ring. Try: step_scheduler.py --crash
"""

import multiprocessing
import sys

import numpy as np

from atomics import Broadcast, PeerLost, Ring, wait

WORKERS, STEPS, WIDTH = 4, 200, 32


def work(shard, steps, replies, crashes):
    if crashes:
        sys.exit(1)
    with steps.subscriber() as rx, replies.producer() as tx:
        tx.put(b"ready")  # It has joined, so it will get every step.
        for step in rx:
            tx.put_array(step["inputs"] @ shard)


def gather(workers, read):
    """One reply from each worker, in order. `workers` maps each one's consumer to its process."""
    replies = {}
    while pending := {rx: process for rx, process in workers.items() if rx not in replies}:
        ready = wait([*pending, *(process.sentinel for process in pending.values())])
        for rx, process in pending.items():
            if rx in ready:
                replies[rx] = read(rx)
            elif process.sentinel in ready:
                raise PeerLost(f"{process.name} has ended")
    return [replies[rx] for rx in workers]


def schedule(crash):
    random = np.random.default_rng(0)
    weights = random.normal(size=(WIDTH, WIDTH))
    steps, workers = Broadcast(capacity_bytes=1 << 20), {}
    with steps.publisher() as tx:
        for index, shard in enumerate(np.hsplit(weights, WORKERS)):
            replies = Ring()
            arguments = (shard, steps, replies, crash and index == 2)
            process = multiprocessing.Process(
                target=work, args=arguments, name=f"worker {index}", daemon=True
            )
            process.start()
            workers[replies.consumer()] = process
        try:
            gather(workers, lambda rx: rx.get())
            for number in range(STEPS):
                inputs = random.normal(size=(8, WIDTH))
                tx.put({"number": number, "inputs": inputs})
                outputs = np.hstack(gather(workers, lambda rx: rx.get_array()))
                assert np.allclose(outputs, inputs @ weights)
            print(f"{STEPS} steps, each answered by {WORKERS} workers")
        except PeerLost as error:
            print(f"stopping: {error}")
    for process in workers.values():
        process.join()


if __name__ == "__main__":
    schedule("--crash" in sys.argv)
