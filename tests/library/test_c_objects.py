"""Opening, holding and closing objects from C, and the numbers, flags and arrays."""

import signal
import time

import numpy as np
import pytest
from c_library import Failed, Opened, call, content, ffi, layout, load, result
from support import FOLDER, PATIENCE, die, shm_files, wait_until_asleep

from atomics import AbortFlag, Atomic, Counter, Queue, Ring, SharedArray
from atomics._os import files
from atomics._os.native import lib

MAKERS = {
    "producer": Ring,
    "consumer": Ring,
    "flag": AbortFlag,
    "counter": Counter,
    "atomic": Atomic,
    "array": lambda **options: SharedArray(3, **options),
}
every_kind = pytest.mark.parametrize("kind", MAKERS)


@pytest.fixture(autouse=True)
def loaded():
    load()


def test_every_call_takes_null_pointers():
    functions = [each for each in dir(load()) if each.startswith("atomics_")]
    for name in set(functions) - {"atomics_error", "atomics_flag_is_set"}:
        signature = ffi.typeof(getattr(load(), name))
        arguments = [ffi.NULL if each.kind == "pointer" else 0 for each in signature.args]
        if signature.result.kind == "void":
            call(name.removeprefix("atomics_"), *arguments)
            continue
        with pytest.raises(Failed, match=f"INVALID: {name} was given a null pointer"):
            call(name.removeprefix("atomics_"), *arguments)
    assert len(functions) > 40 and load().atomics_flag_is_set(ffi.NULL)


@pytest.mark.parametrize("bad", [ffi.NULL, "", "a/b", "x" * 201])
def test_a_bad_name_is_refused(bad):
    with pytest.raises(Failed, match=r"INVALID: .*name"):
        Opened("counter", bad)


@every_kind
def test_a_missing_name_or_another_kind_is_named(kind, name):
    with pytest.raises(Failed, match=f"NOT_FOUND: no shared object is named '{name}'"):
        Opened(kind, name, 0.02)
    with Queue(name=name), pytest.raises(Failed, match=r"MISMATCH: .* is of kind Queue, not"):
        Opened(kind, name)


@every_kind
@pytest.mark.parametrize(
    ("offset", "complaint"),
    [
        (0, "CORRUPT"),
        (8, "MISMATCH.*version 99"),
        (16, "CORRUPT"),
        (24, "CORRUPT"),
        (33, "CORRUPT"),
    ],
)
def test_a_damaged_or_newer_header_is_refused(kind, name, offset, complaint):
    with MAKERS[kind](name=name) as made, (FOLDER / made.segment_name).open("r+b", 0) as file:
        header = file.read(64)
        damage = b"c" if header[offset] != ord("c") else b"d"
        file.seek(0), file.write(header[:offset] + damage)
        try:
            with pytest.raises(Failed, match=complaint):
                Opened(kind, name)
        finally:
            file.seek(0), file.write(header)


def test_an_open_waits_for_its_name(name, processes):
    def add():
        with Opened("counter", name, -1) as counter:
            call("counter_add", counter, 2)

    child = processes.start(add)
    wait_until_asleep(child.pid)
    with Counter(40, name=name) as counter:
        assert counter.wait_at_least(42, PATIENCE)
    processes.join(child)


@every_kind
@pytest.mark.parametrize("persist", [True, False])
def test_c_keeps_an_object_alive_and_frees_it_as_its_last_holder(kind, name, persist):
    before = shm_files()
    made = MAKERS[kind](name=name, persist=persist)
    with Opened(kind, name):
        if persist:
            made.unlink()
        made.close()
        assert len(shm_files() - before) == (1 if persist else 2)
    assert shm_files() <= before


def test_a_stopped_process_cannot_hold_up_an_open(name):
    with Counter(name=name, persist=False) as made:
        with files.open_own(str(FOLDER / made.segment_name)) as fd:
            files.lock_byte(fd, lib.AT_CHANGE_BYTE, lib.AT_EXCLUSIVE)
            with pytest.raises(Failed, match=r"TIMED_OUT.*may be stopped"):
                Opened("counter", name)
        with Opened("counter", name) as counter:
            call("counter_add", counter, 1)
        assert made == 1


@pytest.mark.parametrize("kind", ["counter", "producer"])
def test_a_name_whose_last_holder_was_killed_has_expired(name, processes, kind):
    def make_and_die():
        with Counter(name=name, persist=False):
            die()

    processes.join(processes.start(make_and_die), exitcode=-signal.SIGKILL)
    with pytest.raises(Failed, match="NOT_FOUND"):
        Opened(kind, name)
    assert f"atomics.name.{name}" not in shm_files()


def test_a_counter_is_shared_and_wakes_c(name, processes):
    def follow():
        with Opened("counter", name) as counter:
            call("counter_wait_at_least", counter, 10, -1)
            assert result("int64_t", "counter_fetch_add", counter, -3) == 10

    with Counter(name=name) as shared, Opened("counter", name) as counter:
        call("counter_store", counter, 9)
        with pytest.raises(Failed, match="TIMED_OUT"):
            call("counter_wait_at_least", counter, 10, 0.01)
        child = processes.start(follow)
        wait_until_asleep(child.pid)
        shared += 1
        processes.join(child)
        assert shared == 7 == result("int64_t", "counter_load", counter)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64"])
def test_an_integer_wraps_and_refuses_what_it_cannot_hold(name, dtype):
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    with Atomic(5, dtype, name=name) as shared, Opened("atomic", name) as atomic:
        assert result("int64_t", "atomic_exchange", atomic, most) == 5
        assert result("int64_t", "atomic_fetch_add", atomic, 1) == most
        assert result("int64_t", "atomic_compare_exchange", atomic, 1, 2) == least == shared.load()
        call("atomic_compare_exchange", atomic, least, 2, ffi.NULL)
        if dtype != "int64":
            with pytest.raises(Failed, match=r"INVALID.*out of range"):
                call("atomic_store", atomic, most + 1)
        with pytest.raises(Failed, match=r"MISMATCH.*needs a float"):
            call("atomic_store_float", atomic, 1)
        assert result("int64_t", "atomic_load", atomic) == 2 == shared.load()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float_adds(name, dtype):
    with Atomic(0, dtype, name=name) as shared, Opened("atomic", name) as atomic:
        call("atomic_store_float", atomic, 1.5)
        assert result("double", "atomic_fetch_add_float", atomic, 0.25) == 1.5
        assert result("double", "atomic_load_float", atomic) == 1.75 == shared.load()
        with pytest.raises(Failed, match=r"MISMATCH.*needs an integer"):
            call("atomic_wait", atomic, 0, 0)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_each_language_notifies_the_other(name, processes, dtype, no_rechecks):
    def answer():
        with Opened("atomic", name) as atomic:
            call("atomic_wait", atomic, -1, -1)
            time.sleep(0.05)
            call("atomic_store", atomic, 2)
            call("atomic_notify", atomic, -1)

    with Atomic(-1, dtype, name=name) as shared:
        child = processes.start(answer)
        while not shared.notify():  # The value stays, so only a notify can end that wait.
            time.sleep(0.001)
        assert shared.wait(-1, PATIENCE) and shared.load() == 2
        processes.join(child)


def test_the_first_reason_stays(name):
    text = ffi.new("char[]", b"stale")
    with AbortFlag(name=name) as shared, Opened("flag", name) as flag:
        with pytest.raises(Failed, match="TIMED_OUT"):
            call("flag_wait", flag, 0.01)
        call("flag_reason", flag, text, len(text))
        assert ffi.string(text) == b"" and not load().atomics_flag_is_set(flag)
        call("flag_set", flag, "no lens")
        assert not shared.set("later") and shared.reason == "no lens"
        call("flag_wait", flag, 0)
        call("flag_reason", flag, text, len(text))
        assert ffi.string(text) == b"no le"


@pytest.mark.parametrize("dtype", ["float32", ">i2", [('a"], }', "u1"), ("shape", "f8", 2)]])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_an_array_is_the_same_memory(name, dtype, shape):
    with SharedArray(shape, dtype, name=name) as shared, Opened("array", name) as array:
        view = result("atomics_view", "array_view", array)
        told, told_shape = layout(view)
        assert told_shape == shape and (told == dtype or '"itemsize": 17' in told)
        ffi.memmove(view.data, bytes(range(view.size)), view.size)
        assert shared.array.tobytes() == content(view) == bytes(range(shared.array.nbytes))
