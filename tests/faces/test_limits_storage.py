"""atomics.limits, against the contract of the `limits` package and inside the web frameworks."""

import pickle
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import python_command, run_python, run_quietly, with_own_shm

import atomics

limits = pytest.importorskip("limits")

from limits.errors import ConfigurationError, StorageError  # noqa: E402
from limits.storage import MemoryStorage, storage_from_string  # noqa: E402
from limits.strategies import STRATEGIES  # noqa: E402

from atomics.limits import AtomicsStorage  # noqa: E402

each_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
# No test runs across the edge of a window this long.
LONG = "per 200 year"


@pytest.fixture
def storage(name):
    made = storage_from_string(f"atomics://{name}?capacity_bytes=1000000")
    yield made
    made._dict.close()


def test_the_storage_methods_keep_their_contract(storage):
    assert isinstance(storage, AtomicsStorage) and storage.check() is True
    assert storage.get("a") == 0 and storage.get_expiry("a") == pytest.approx(time.time(), abs=5)
    assert [storage.incr("a", 100), storage.incr("a", 9000, amount=4)] == [1, 5]
    assert storage.get_expiry("a") == pytest.approx(time.time() + 100, abs=5)
    assert pickle.loads(pickle.dumps(storage)).get("a") == 5
    storage.clear("a")
    storage.clear("never seen")
    assert storage.get("a") == 0


def test_reset_counts_the_limits_and_spares_other_entries(storage, name):
    storage.incr("a", 100)
    storage.acquire_sliding_window_entry("b", 5, 100)
    shared = atomics.AtomicDict.open(name)
    shared.set("config", 1)
    assert storage.reset() == 2 and shared == {"config": 1}


@each_strategy
def test_a_strategy_hits_tests_reports_and_clears(storage, strategy):
    limiter, limit = STRATEGIES[strategy](storage), limits.parse(f"5 {LONG}")
    for client in "a", "\udc80é" * 5000:
        assert limiter.hit(limit, client, cost=3) and limiter.test(limit, client, cost=2)
        assert not limiter.test(limit, client, cost=3)
        assert limiter.get_window_stats(limit, client).remaining == 2
        assert limiter.get_window_stats(limit, client).reset_time > time.time()
        assert [limiter.hit(limit, client) for _ in range(3)] == [True, True, False]
    limiter.clear(limit, "a")
    assert limiter.hit(limit, "a") and not limiter.hit(limit, "b", cost=6)


def test_a_fixed_window_starts_again_after_its_expiry(storage):
    assert storage.incr("a", 0.02, amount=7) == 7
    time.sleep(0.03)
    assert storage.get("a") == 0 and storage.incr("a", 100) == 1


def sliding(storage, cost):
    taken = storage.acquire_sliding_window_entry("a", 10, 64, cost)
    return taken, storage.get_sliding_window("a", 64)


def moving(storage, cost):
    taken, (start, hits) = (
        storage.acquire_entry("a", 10, 64, cost),
        storage.get_moving_window("a", 10, 64),
    )
    return taken, hits and start, hits


@pytest.mark.parametrize("hit", [sliding, moving])
@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 12)), max_size=40))
def test_a_window_agrees_with_the_packages_own_storage(storage, hit, hits):
    now, reference = 1 << 30, MemoryStorage()
    storage.reset()
    reference.timer.join()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: float(now))
        patch.setattr(reference, "_MemoryStorage__schedule_expiry", lambda: None)
        for seconds, cost in hits:
            now += seconds + 1 / 128  # The package disagrees with itself at a window's very edge.
            assert hit(storage, cost) == hit(reference, cost)


@each_strategy
def test_a_limit_is_exact_across_processes(processes, storage, name, strategy):
    start, admitted = atomics.Barrier(4), atomics.Counter()

    def hit_often():
        limiter = STRATEGIES[strategy](storage_from_string(f"atomics://{name}"))
        limit = limits.parse(f"400 {LONG}")
        start.wait()
        admitted.increment(sum(limiter.hit(limit, str(i // 200)) for i in range(4000)))

    for _ in range(4):
        processes.start(hit_often)
    processes.join()
    assert admitted.value == 20 * 400


def test_a_full_storage_evicts_or_raises_the_packages_error_if_asked(name):
    uri = f"atomics://{name}?evict=False"
    strict = storage_from_string(uri, wrap_exceptions=True, capacity_bytes=1024)
    lenient = storage_from_string(f"atomics://{name}-2?capacity_bytes=1024")
    assert all(lenient.incr(str(client), 100) == 1 for client in range(100))
    with pytest.raises(StorageError):
        for client in range(100):
            strict.incr(str(client), 100)
    assert strict.incr("0", 100) == 2


def test_the_defaults_replace_only_bounds_that_nobody_has_stated(name):
    def bounds(label, query="", **made):
        if made:
            atomics.AtomicDict(name=name + label, **made).close()
        with storage_from_string(f"atomics://{name}{label}{query}")._dict as shared:
            return shared.capacity_bytes, shared.evict

    assert bounds("a")[0] > 16 << 20 and bounds("a")[1]
    assert bounds("b", capacity_bytes=16 << 20) == (16 << 20, False)
    assert bounds("c", capacity_bytes=4096) == (4096, False)
    assert bounds("c", "?capacity_bytes=8192") == (8192, False)
    assert bounds("d", "?evict=false") == bounds("d") == (None, False)
    assert bounds("d", "?evict=true") == bounds("a")
    assert bounds("e", evict=False) == (None, False)


@each_strategy
def test_new_clients_are_served_on_a_host_that_has_no_more_room(strategy):
    source = f"""
        import atomics, atomics.limits, limits
        storage = limits.storage.storage_from_string("atomics://limits")
        limiter, limit = limits.strategies.STRATEGIES["{strategy}"](storage), limits.parse("1/day")
        ballast = atomics.SharedArray(1_500_000, "uint8")
        assert limiter.hit(limit, "regular")
        for client in range(10_000):
            assert limiter.hit(limit, str(client)) and not limiter.hit(limit, "regular")
        assert atomics.AtomicDict.open("limits").statistics().evictions
    """
    run_quietly(with_own_shm("2m", python_command(source)))


@pytest.mark.parametrize("rest", ["", "a/b", "a?size=1", "a?evict=maybe", "a?capacity_bytes=1k"])
def test_a_bad_uri_is_refused(rest):
    with pytest.raises(ConfigurationError, match="atomics://"):
        storage_from_string(f"atomics://{rest}")


FRAMEWORKS = {
    "flask_limiter": """
        from flask import Flask
        from flask_limiter import Limiter
        app = Flask("app")
        limiter = Limiter(lambda: "client", app=app, storage_uri=uri, strategy=strategy)

        @app.get("/")
        @limiter.limit(limit)
        def home():
            return "hello"
        client = app.test_client()
    """,
    "slowapi": """
        from slowapi import Limiter
        from starlette.applications import Starlette
        from starlette.responses import Response
        from starlette.routing import Route
        from starlette.testclient import TestClient
        limiter = Limiter(lambda: "client", storage_uri=uri, strategy=strategy)

        @limiter.limit(limit)
        def home(request):
            return Response("hello")
        client = TestClient(Starlette(routes=[Route("/", home)]))
    """,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_two_runs_of_a_web_app_share_their_limit(name, framework):
    pytest.importorskip(framework)
    source = f"""
        import sys, warnings, atomics.limits
        warnings.simplefilter("ignore")
        _, uri, limit = sys.argv
        for strategy in {[*STRATEGIES]}:
            {FRAMEWORKS[framework].replace(chr(10), chr(10) + "    ")}
            print(*(client.get("/").status_code for _ in range(2)))
    """
    runs = [run_python(source, f"atomics://{name}", f"3 {LONG}") for _ in range(2)]
    assert runs == ["200 200\n" * 3, "200 429\n" * 3]
