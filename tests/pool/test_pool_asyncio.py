"""ProcessPool from an event loop, and the example service."""

import asyncio
import os
import queue
import signal
import socket
import sys

import pytest
from event_loops import each_loop, run_on
from pool_support import echo, fail, hold, in_own_group, occupy, worker_pids
from support import PATIENCE, ROOT, eventually

from atomics import Aborted, AbortFlag, Counter, ProcessPool


@each_loop
def test_every_way_to_await_a_task(loop):
    async def main():
        async with ProcessPool(2, "fork") as pool:
            assert await pool.run(int, "ff", base=16) == 255
            assert await pool.submit(echo, 1) == 1
            assert await (await pool.submit_async(echo, 2)) == 2
            assert await (await pool.schedule_async(echo, kwargs={"value": 3})) == 3
            assert await asyncio.get_running_loop().run_in_executor(pool, echo, 4) == 4
            with pytest.raises(KeyError):
                await pool.run(fail, KeyError)
            with pytest.raises(RuntimeError, match="StopIteration"):
                await asyncio.wait_for(pool.run(fail, StopIteration), 5)
            last = pool.submit(echo, 5)
        assert last.result(0) == 5 and not worker_pids()

    run_on(loop, main)


@each_loop
def test_cancelling_run_aborts_its_task(loop):
    async def main():
        started, never = Counter(), AbortFlag()
        async with ProcessPool(1, "fork", grace=PATIENCE) as pool:
            tasks = [asyncio.create_task(pool.run(hold, started, never)) for _ in range(2)]
            await started.wait_at_least_async(1)
            for task in reversed(tasks):
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
            assert await pool.run(echo, 1) == 1
            assert (started, pool.statistics().restarts) == (1, 0)

    run_on(loop, main)


@each_loop
def test_waiting_for_room_leaves_the_loop_free_and_can_be_given_up(loop):
    async def main():
        runs, impatience = Counter(), AbortFlag()
        async with ProcessPool(1, "fork", max_queue=1) as pool:
            release, _ = occupy(pool)
            pool.submit(echo, 0)
            with pytest.raises(queue.Full):
                await pool.schedule_async(runs.increment, timeout=0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(pool.submit_async(runs.increment), 0.01)
            asyncio.get_running_loop().call_later(0.01, impatience.set)
            with pytest.raises(Aborted):
                await pool.schedule_async(runs.increment, abort=impatience)
            asyncio.get_running_loop().call_later(0.01, release.set)
            assert await asyncio.gather(*(pool.run(echo, n) for n in range(50))) == list(range(50))
        assert runs == 0

    run_on(loop, main)


@each_loop
def test_shutting_down_leaves_the_loop_free(loop):
    async def main():
        pool = ProcessPool(1, "fork")
        release, [running] = occupy(pool)
        queued = pool.submit(echo, 1)
        asyncio.get_running_loop().call_later(0.02, release.set)
        await pool.shutdown_async(cancel_futures=True)
        assert running.exception(0) is None and queued.cancelled()

    run_on(loop, main)


@pytest.mark.parametrize("inside", [True, False], ids=["in the block", "while leaving it"])
def test_a_cancelled_block_aborts_its_work(inside):
    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05), ProcessPool(1, "fork") as pool:
                _, [future] = occupy(pool)
                if inside:
                    await asyncio.sleep(PATIENCE)
        assert isinstance(future.exception(PATIENCE), Aborted)
        await pool.shutdown_async()

    asyncio.run(main())


def test_the_service_keeps_deadlines_stays_responsive_and_drains(processes):
    def send(line):
        connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
        connection.sendall(f"{line}\n".encode())
        return connection

    def reply(connection):
        with connection, connection.makefile() as lines:
            return lines.readline().strip()

    command = [sys.executable, ROOT / "examples" / "prime_service.py", "0"]
    with in_own_group(processes, command) as service:
        port = int(service.stdout.readline().split()[-1])
        assert reply(send("100 20")) == "25"
        assert reply(send("nonsense")).startswith("error: send")
        assert reply(send(f"{10**12} 0.1")) == "error: deadline passed"
        eventually(lambda: reply(send("ping")) == "pong 0")

        counting, endless = send("200000 40"), send(f"{10**12} 1.5")
        eventually(lambda: reply(send("ping")) != "pong 0")  # answered while the workers are busy
        os.killpg(service.pid, signal.SIGTERM)
        assert service.stdout.readline() == "draining on SIGTERM\n"
        with pytest.raises(ConnectionRefusedError):
            send("ping")
        assert (reply(counting), reply(endless)) == ("17984", "error: deadline passed")
        assert service.communicate(timeout=PATIENCE) == ("done: 2 counted\n", "")
        assert service.returncode == 0
