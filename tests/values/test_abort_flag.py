import multiprocessing
import os
import signal
import threading
import time

import pytest
from support import PATIENCE, wait_until_asleep

from atomics import Aborted, AbortFlag, Counter

both_signals = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])


def test_the_first_reason_stays():
    flag = AbortFlag()
    assert (flag.is_set(), bool(flag), flag.reason, flag.check()) == (False, False, None, None)
    assert flag.set("first") is True and flag.set("second") is False
    assert (flag.is_set(), bool(flag), flag.reason, flag.signal) == (True, True, "first", None)
    assert flag.wait() is True
    with pytest.raises(Aborted, match="first") as caught:
        flag.check()
    assert caught.value.reason == "first"


@pytest.mark.parametrize(
    ("reason", "kept"),
    [
        ("", ""),
        ("a\0b", "a\0b"),
        ("x" * 501, "x" * 500),
        ("€" * 200, "€" * 166),
        ("\udc80", "\\udc80"),
    ],
    ids=["empty", "nul", "long", "cut inside a character", "surrogate"],
)
def test_any_text_is_a_reason(reason, kept):
    flag = AbortFlag()
    flag.set(reason)
    assert flag.reason == kept


def test_a_reason_of_the_wrong_type_leaves_it_clear():
    flag = AbortFlag()
    with pytest.raises(TypeError, match="reason must be a str, not bytes"):
        flag.set(b"why")
    assert not flag


def test_one_of_many_setters_wins_and_all_read_its_whole_reason(processes):
    flags, arrived, winners = [AbortFlag() for _ in range(300)], Counter(), Counter()

    def compete(letter):
        for turn, flag in enumerate(flags, 1):
            arrived.increment()
            arrived.wait_at_least(3 * turn, PATIENCE)
            won = flag.set(letter * 500)
            winners.increment(won)
            assert flag.reason in {each * 500 for each in "abc" if (each == letter) == won}

    processes.join(*[processes.start(compete, letter) for letter in "abc"])
    assert winners == len(flags)


def test_a_setter_killed_midway_leaves_it_set_without_a_reason():
    memory = bytearray(AbortFlag.buffer_size())
    memory[0] = 1  # claimed, with the reason still to come
    flag = AbortFlag.from_buffer(memory)
    assert (flag.is_set(), flag.reason, flag.set("late")) == (True, "", False)


@pytest.mark.usefixtures("no_rechecks")
def test_a_killed_sleeper_does_not_stop_the_others_waking(processes):
    flag = AbortFlag()
    sleepers = [processes.start(flag.wait) for _ in range(3)]
    for sleeper in sleepers:
        wait_until_asleep(sleeper.pid)
    processes.kill(sleepers.pop(0))
    assert flag.set()
    processes.join(*sleepers)


@pytest.mark.parametrize("error_type", [KeyError, KeyboardInterrupt])
def test_on_error_sets_the_flag_and_lets_the_error_through(error_type):
    flag, error = AbortFlag(), error_type(404)
    with flag.on_error() as same:
        assert same is flag
    assert not flag
    with pytest.raises(error_type) as caught, flag.on_error():
        raise error
    assert caught.value is error
    assert flag.reason == f"{error_type.__name__}: 404"


def test_on_error_does_not_hide_the_error_if_the_flag_was_closed():
    flag = AbortFlag()
    with pytest.raises(KeyError), flag.on_error(), flag:
        raise KeyError


def handlers():
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)


@both_signals
def test_on_signals_sets_the_flag_and_restores_the_handlers(number):
    flag, before = AbortFlag(), handlers()
    with flag.on_signals():
        assert handlers() != before
    assert handlers() == before and not flag
    with flag.on_signals():
        signal.raise_signal(number)
    assert (flag.signal, flag.reason, handlers()) == (number, number.name, before)


@both_signals
def test_a_second_signal_gets_the_usual_action(number, processes):
    flag = AbortFlag()

    def stubborn():
        with flag.on_signals():
            signal.raise_signal(number)
            signal.raise_signal(signal.SIGTERM)

    processes.join(processes.start(stubborn), exitcode=-signal.SIGTERM)
    assert flag.signal == number


def test_a_signal_that_finds_the_flag_closed_gets_the_usual_action(processes):
    def careless():
        flag = AbortFlag()
        with flag.on_signals():
            flag.close()
            signal.raise_signal(signal.SIGTERM)

    processes.join(processes.start(careless), exitcode=-signal.SIGTERM)


def test_on_signals_outside_the_main_thread_raises():
    flag, errors = AbortFlag(), []

    def attempt():
        try:
            with flag.on_signals():
                pass
        except ValueError as error:
            errors.append(str(error))

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    assert len(errors) == 1 and "main thread" in errors[0]


def test_a_child_forked_inside_on_signals_can_still_be_terminated():
    flag, ready = AbortFlag(), Counter()
    context = multiprocessing.get_context("fork")
    with flag.on_signals():
        child = context.Process(target=lambda: (ready.increment(), ready.wait_at_least(2)))
        child.start()
        ready.wait_at_least(1, PATIENCE)
        child.terminate()
        child.join(PATIENCE)
    assert child.exitcode == -signal.SIGTERM and not flag


def poll(flag):
    while not flag.is_set():
        pass


def wait_briefly(flag):
    while not flag.wait(1e-5):
        pass


@pytest.mark.parametrize("watch", [poll, wait_briefly, AbortFlag.wait])
def test_a_handler_that_sets_the_flag_always_wakes_its_own_thread(watch, processes):
    flags, ready = [AbortFlag() for _ in range(50)], Counter()

    def work():
        for flag in flags:
            with flag.on_signals():
                ready.increment()
                watch(flag)

    child = processes.start(work)
    for turn in range(1, len(flags) + 1):
        assert ready.wait_at_least(turn, PATIENCE)
        time.sleep(turn * 1e-5)
        os.kill(child.pid, signal.SIGTERM)
    processes.join(child)
    assert {flag.signal for flag in flags} == {signal.SIGTERM}
