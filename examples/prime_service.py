"""An asyncio service that counts primes in worker processes, with deadlines, and drains on SIGTERM.

Usage: python prime_service.py [PORT]

Each connection sends one line: "ping", or "LIMIT SECONDS" for the number of primes below LIMIT.
"""

import asyncio
import math
import sys
from contextlib import closing, suppress

from atomics import AbortFlag, ProcessPool, WorkerDied, task_flag

REQUEST_SECONDS = 5  # for a client to send its line
LONGEST_DEADLINE = 60  # and so the longest drain


def count_primes(limit: int) -> int:
    stop, count = task_flag(), 0
    for number in range(2, limit):
        stop.check()  # so an abandoned task frees its worker without being killed
        count += all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
    return count


async def answer(pool: ProcessPool, request: bytes) -> str:
    if request.strip() == b"ping":
        return f"pong {pool.statistics().running}"
    limit, seconds = request.split()
    if not 0 < float(seconds) <= LONGEST_DEADLINE:
        raise ValueError
    async with asyncio.timeout(float(seconds)):  # covers the wait in the queue too
        return str(await pool.run(count_primes, int(limit)))  # cancelling it aborts the task


async def serve(port: int, stop: AbortFlag) -> None:
    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            try:
                request = await asyncio.wait_for(reader.readline(), REQUEST_SECONDS)
                reply = await answer(pool, request)
            except TimeoutError:
                reply = "error: deadline passed"
            except ValueError:
                reply = f"error: send ping, or LIMIT SECONDS with at most {LONGEST_DEADLINE} s"
            except WorkerDied as error:
                reply = f"error: {error}"
            writer.write(f"{reply}\n".encode())
            await writer.drain()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        requests.create_task(attend(reader, writer))

    # On the way out, the group waits for the requests in flight, and then the pool ends.
    async with ProcessPool(max_queue=100) as pool, asyncio.TaskGroup() as requests:
        with closing(await asyncio.start_server(accept, "127.0.0.1", port)) as server:
            print(f"listening on port {server.sockets[0].getsockname()[1]}", flush=True)
            await stop.wait_async()
        print(f"draining on {stop.reason}", flush=True)
        await asyncio.sleep(0.1)  # for connections that were accepted just now
    print(f"done: {pool.statistics().completed} counted")


if __name__ == "__main__":
    with AbortFlag().on_signals() as stop:
        asyncio.run(serve(int(sys.argv[1]) if len(sys.argv) > 1 else 8000, stop))
