"""python -m atomics ls, show, rm and clean."""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cases import gather
from kinds import KINDS
from support import FOLDER, PATIENCE, die, run_quietly, shm_files

import atomics
from atomics import AbortFlag, Atomic, Counter, Ring, _cli
from atomics._memory import paths

COMMAND = [sys.executable, "-m", "atomics"]


@pytest.fixture
def cli(capsys, monkeypatch):
    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["atomics", *arguments])
        assert _cli.main() == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        return err or (json.loads(out) if "--json" in arguments else out)

    return call


def file_of(name):
    return Path(paths.name_path(name))


STATES = {
    "Atomic": {"dtype": "int64", "value": 7},
    "Counter": {"value": 7},
    "AbortFlag": {"set": True, "reason": "mark", "signal": None},
    "Ring": {
        "capacity_bytes": 64,
        "messages": 1,
        "used_bytes": 16,
        "producer": "closed",
        "consumer": "unclaimed",
    },
    "SharedArray": {"dtype": "int16", "shape": [2, 3]},
    "AtomicArray": {"dtype": "int32", "shape": [3]},
    "Event": {"set": True},
    "Semaphore": {"value": 2},
    "Barrier": {"parties": 2, "waiting": 0, "broken": True},
} | gather("STATES")


@pytest.mark.parametrize("label", KINDS)
def test_show_and_ls_describe_each_kind(label, name, cli):
    shared = KINDS[label].make(name=name)
    KINDS[label].mark(shared)
    expected = {
        "name": name,
        "segment": shared.segment_name,
        "kind": label,
        "bytes": file_of(name).stat().st_size,
        "pins": 0,
        "held": True,
        "state": STATES[label],
        "problem": None,
    }
    assert cli("show", name, "--json") == expected
    shared.close()
    assert cli("ls", "--json").count(expected | {"held": False}) == 1


def test_the_text_forms(name):
    counter = Counter(42, name=name)
    heading, *rows = map(str.split, run_quietly([*COMMAND, "ls"]).splitlines())
    assert heading == ["NAME", "KIND", "SIZE", "HELD", "PINS", "STATE"]
    assert [name, "Counter", "264", "B", "yes", "0", f"value={counter}"] in rows
    facts = dict(map(str.split, run_quietly([*COMMAND, "show", name]).splitlines()))
    assert facts.items() >= {"kind": "Counter", "held": "yes", "value": "42"}.items()


def test_an_unnamed_object_goes_by_its_segment(cli):
    counter = Counter(3)
    reference = pickle.dumps(counter)
    counter.close()
    shown = cli("show", counter.segment_name, "--json")
    assert (shown["name"], shown["held"], shown["pins"]) == (None, False, 1)
    assert pickle.loads(reference) == shown["state"]["value"]


def test_who_is_alive(name, cli, processes):
    ring, lock = Ring(name=name), atomics.Lock(name=name + "-lock")
    rx = ring.consumer()
    child = processes.start(lambda: (lock.acquire(), ring.producer(), signal.pause()))
    assert rx.wait_for_peer(PATIENCE)

    def states():
        ends = cli("show", name, "--json")["state"]
        holder = cli("show", lock.name, "--json")["state"]["holder"]
        return ends["producer"], ends["consumer"], holder

    assert states() == ("alive", "alive", "alive")
    assert cli("show", lock.name, "--json")["state"]["holder_pid"] == child.pid
    processes.kill(child)
    assert states() == ("lost", "alive", "dead")


def test_a_large_message_is_listed(cli):
    messages = atomics.Queue()
    messages.put(bytes(500_000))
    (entry,) = [
        each for each in cli("ls", "--json") if messages._id in each["segment"] and each["pins"]
    ]
    assert Path(messages._folder().path()).name not in cli("ls")  # It is a secret.
    assert (entry["kind"], entry["problem"]) == ("message", None) and entry["bytes"] > 500_000


def test_awkward_text_and_numbers(name, cli):
    AbortFlag(name=name + "\x1b[2J\udc80").set("two\nlines")
    Atomic(float("nan"), "float64", name=name)
    (row,) = [line for line in cli("ls").splitlines() if name + "\\x1b" in line]
    assert row.isprintable() and "two\\nlines" in row
    assert cli("show", name, "--json")["state"]["value"] == "nan"


def leave_rubbish():
    _ = Ring(capacity_bytes=4096), pickle.dumps(Counter())
    die()


def test_looking_changes_nothing(name, processes):
    for label, kind in KINDS.items():
        kind.mark(kind.make(name=f"{name}-{label}"))
    file_of(name + "-copy").write_bytes(file_of(name + "-Counter").read_bytes())
    with file_of(name + "-AbortFlag").open("r+b") as file:
        file.seek(128)
        file.write(b"\1")  # as a setter that was killed midway leaves it
    processes.join(processes.start(leave_rubbish), exitcode=-9)

    def everything():
        paths = [Path(FOLDER, filename) for filename in shm_files()]
        return {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in paths}

    before = everything()
    listed = json.loads(run_quietly([*COMMAND, "ls", "--json"]))
    run_quietly([*COMMAND, "show", name + "-copy"])
    assert everything() == before
    ours = [entry for entry in listed if name in entry["segment"]]
    assert [(entry["held"], entry["problem"]) for entry in ours] == [(False, None)] * (
        len(KINDS) + 1
    )


def scribble(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        (lambda path: os.truncate(path, 0), "damaged"),
        (lambda path: os.truncate(path, 200), "damaged"),
        (lambda path: scribble(path, 40, b"junk"), "damaged"),
        (lambda path: scribble(path, 128 + 8, b"\4"), "damaged"),
        (lambda path: scribble(path, 256, b"\xff" * 8), "damaged"),
        (lambda path: scribble(path, 8, b"\7"), "incompatible: it has layout version 7"),
    ],
    ids=["empty", "short", "header", "role", "index", "version"],
)
def test_a_damaged_file_is_listed_as_such_and_can_be_removed(harm, problem, name, cli):
    before = shm_files()
    Ring(capacity_bytes=256, name=name).close()
    harm(file_of(name))
    assert cli("show", name, "--json")["problem"].startswith(problem)
    assert problem in next(line for line in cli("ls").splitlines() if name in line)
    cli("rm", name)
    assert shm_files() <= before


def give_away(path):
    path.touch()
    os.chown(path, 65534, 65534)


@pytest.mark.parametrize(
    "plant",
    [
        os.mkfifo,
        lambda path: path.symlink_to("missing"),
        pytest.param(give_away, marks=pytest.mark.needs("users")),
    ],
)
def test_a_foreign_file_is_listed_as_such_and_left_alone(plant, name, cli):
    plant(file_of(name))
    assert cli("show", name, "--json")["problem"].startswith(("foreign: ", "damaged: "))
    assert "file" in cli("rm", name, status=1)
    cli("clean")
    assert os.path.lexists(file_of(name))


def test_rm_refuses_a_name_that_is_held_or_on_its_way(name, cli):
    with Counter(5, name=name) as counter:
        assert "a process holds it" in cli("rm", name, status=1)
        reference = pickle.dumps(counter)
    assert "a message refers to it" in cli("rm", name, status=1)
    assert pickle.loads(reference) == Counter.open(name) == 5
    assert cli("rm", name) == f"removed {name}\n"


def test_rm_frees_what_only_a_queue_that_it_removes_refers_to(name, cli):
    with Counter(name=f"{name}-a") as counter, atomics.Queue(name=f"{name}-b") as queue:
        queue.put(counter)
    assert len(cli("rm", f"{name}-*", "--json")["removed"]) == 2


def test_rm_frees_the_name_by_force_and_holders_keep_their_memory(name, cli):
    counter = Counter(5, name=name)
    assert cli("rm", "--force", name, "--json") == {"removed": [counter.segment_name]}
    assert Counter(name=name).created and pickle.loads(pickle.dumps(counter)) == 5


def test_rm_takes_several_names_and_patterns(name, cli):
    for suffix in "-a1", "-a2", "-b", "-c", "-[c]":
        Counter(name=name + suffix).close()
    removed = cli("rm", f"{name}-a*", f"{name}-a1", f"{name}-b", f"{name}-[c]", "--json")["removed"]
    assert [each.removeprefix(paths.NAME + name) for each in removed] == [
        "-a1",
        "-a2",
        "-b",
        "-[c]",
    ]
    assert file_of(f"{name}-c").exists()


def test_rm_removes_what_it_can_and_names_the_rest(name):
    Counter(name=name).close()
    result = subprocess.run([*COMMAND, "rm", f"{name}-x*", name], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, f"removed {name}\n")
    assert f"{name}-x*" in result.stderr


def test_ls_says_that_a_name_does_not_persist(name, cli):
    with Counter(name=name, persist=False):
        assert cli("show", name, "--json")["state"] == {"value": 0, "persist": False}


@pytest.mark.parametrize("command", ["show", "rm"])
def test_a_missing_or_bad_name_fails_with_one_line(command, name, cli):
    assert cli(command, name, status=1).endswith(f"no shared object is named {name!r}\n")
    assert "'../x'" in cli(command, "../x", "--json", status=1)


def test_clean_removes_only_what_nobody_needs(name, cli, processes):
    Counter(name=name).close()
    held, reference = Counter(1), pickle.dumps(Counter(2))
    cli("clean")
    needed = shm_files()
    processes.join(processes.start(leave_rubbish), exitcode=-9)
    rubbish = shm_files() - needed
    report = json.loads(run_quietly([*COMMAND, "clean", "--json"]))
    assert report == {"removed": sorted(rubbish), "bytes": 128 + Ring.buffer_size(4096) + 264}
    assert shm_files() == needed and (held, pickle.loads(reference)) == (1, 2)
    assert cli("clean") == "removed 0 file(s), which frees 0 B\n"


def test_without_a_command_it_prints_its_usage():
    result = subprocess.run(COMMAND, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 2 and result.stderr.startswith("usage: python -m atomics")


def test_a_closed_pipe_is_not_a_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        result = subprocess.run([*COMMAND, "ls"], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")
