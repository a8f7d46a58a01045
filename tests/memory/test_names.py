"""Named objects stay until unlink(), and are created or attached in one step."""

import os
import pickle
import stat
from pathlib import Path

import pytest
from kinds import each_kind
from support import FOLDER, PATIENCE, die, python_command, run_python, shm_files

import atomics
from atomics import Atomic, Counter, Ring
from atomics._memory import paths
from atomics._os import files


def file_of(name):
    return Path(paths.name_path(name))


@each_kind
def test_contents_stay_without_a_holder_until_unlink(kind, name):
    before = shm_files()
    first = kind.make(name=name)
    kind.mark(first)
    first.close()
    second, third = kind.make(name=name), type(first).open(name)
    assert [each.created for each in (first, second, third)] == [True, False, False]
    assert kind.is_marked(third) and third.name == name
    second.close()
    third.close()
    first.unlink()  # works after close
    assert shm_files() == before


def test_only_the_creators_initial_value_counts(name):
    assert [Counter(5, name=name).value, Counter(9, name=name).value] == [5, 5]


def test_open_only_attaches(name):
    with pytest.raises(FileNotFoundError, match=name):
        Counter.open(name)
    assert not file_of(name).exists()


def test_open_learns_the_traits(name):
    Atomic(1.5, "float32", name=name)
    Ring(capacity_bytes=96, name=name + "-ring")
    assert (Atomic.open(name).dtype, Atomic.open(name).load()) == ("float32", 1.5)
    assert Ring.open(name + "-ring").capacity_bytes == 96
    assert Ring(name=name + "-ring").capacity_bytes == 96


@pytest.mark.parametrize(
    ("existing", "wanted", "message"),
    [
        (Counter, Atomic, "Counter, not Atomic"),
        (Ring, lambda name: Counter.open(name), "Ring, not Counter"),
        (Atomic, lambda name: Atomic(0, "uint8", name=name), "dtype int64, not uint8"),
        (Ring, lambda name: Ring(capacity_bytes=64, name=name), "1048576, not 64"),
        (
            lambda name: atomics.SharedArray((2, 3), name=name),
            lambda name: atomics.SharedArray((3, 2), name=name),
            r"shape \[2, 3\], not \[3, 2\]",
        ),
    ],
)
def test_a_mismatch_names_both_sides(existing, wanted, message, name):
    existing(name=name)
    content = file_of(name).read_bytes()
    with pytest.raises(ValueError, match=f"{message}.*python -m atomics rm {name}"):
        wanted(name=name)
    assert file_of(name).read_bytes() == content


def test_after_unlink_holders_keep_their_memory_and_the_name_is_free(name):
    old = Counter(1, name=name)
    old.unlink()
    new = Counter(20, name=name)
    old.unlink()  # the name is no longer its own
    assert new.created and Counter.open(name) == 20
    assert pickle.loads(pickle.dumps(old)).increment() == old == 2


def test_a_travelled_handle_can_unlink(name):
    pickle.loads(pickle.dumps(Counter(name=name))).unlink()
    assert not file_of(name).exists()


def test_unlink_leaves_an_unnamed_object_alone():
    counter = Counter(3)
    counter.unlink()
    assert counter.name is None and pickle.loads(pickle.dumps(counter)) == 3


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_an_unrelated_program_may_exit_or_be_killed(ending, name, processes):
    Counter(40, name=name).close()
    source = f"import atomics, os; hits = atomics.Counter.open({name!r}); hits += 2; {ending}"
    assert processes.popen(python_command(source)).communicate(timeout=PATIENCE) == ("", "")
    assert run_python(f"import atomics; print(atomics.Counter(name={name!r}))") == "42\n"


@pytest.mark.parametrize(
    ("module", "step"), [(files, step) for step in ("create", "pwrite", "rename", "link")]
)
def test_32_create_one_name_while_one_is_killed_midway(module, step, name, processes):
    ready, creators = Counter(), Counter()

    def victim():
        real = getattr(module, step)
        setattr(module, step, lambda *args, **options: (real(*args, **options), die()))
        ready.wait_at_least(15, PATIENCE)
        Counter(1000, name=name)

    def rival():
        ready.increment()
        ready.wait_at_least(32, PATIENCE)
        counter = Counter(1000, name=name)
        creators.increment(counter.created)
        assert counter.increment() > 1000

    doomed = processes.start(victim)
    rivals = [processes.start(rival) for _ in range(31)]
    processes.join(doomed, exitcode=-9)
    ready.increment()
    processes.join(*rivals)
    assert (creators.value, Counter.open(name).value) == (step != "link", 1031)


def test_a_creator_that_loses_at_the_last_step_attaches(name, monkeypatch):
    pwrite = files.pwrite

    def let_a_rival_in(*args):
        monkeypatch.undo()
        Counter(1, name=name)
        return pwrite(*args)

    monkeypatch.setattr(files, "pwrite", let_a_rival_in)
    loser = Counter(2, name=name)
    assert (loser.created, loser.value) == (False, 1)


def test_creating_and_unlinking_race_cleanly(name, processes):
    def churn():
        for _ in range(200):
            with Counter(7, name=name) as counter:
                assert counter == 7
                counter.unlink()

    before = shm_files()
    processes.join(*[processes.start(churn) for _ in range(4)])
    assert shm_files() == before


@pytest.mark.parametrize("bad", ["", "a/b", "/hits", "../x", "a\0b", "x" * 201, "é" * 101])
def test_a_bad_name(bad):
    for attach in Counter.open, lambda name: Counter(name=name):
        with pytest.raises(ValueError, match="a name is 1 to 200 bytes"):
            attach(bad)


@pytest.mark.parametrize("bad", [b"hits", 5, Path("hits")])
def test_a_name_of_the_wrong_type(bad):
    with pytest.raises(TypeError, match="name must be a str"):
        Counter(name=bad)


@pytest.mark.parametrize("suffix", [" with spaces", ".dots..", "-名前", "\n", "x" * 163])
def test_an_unusual_name(suffix, name):
    Counter(3, name=name + suffix).close()
    assert Counter.open(name + suffix) == 3


@pytest.mark.parametrize("umask", [0, 0o777])
def test_the_segment_is_private_whatever_the_umask(umask, name):
    usual = os.umask(umask)
    try:
        objects = Counter(name=name), Counter()
    finally:
        os.umask(usual)
    for shared in objects:
        assert stat.S_IMODE(Path(FOLDER, shared.segment_name).stat().st_mode) == 0o600


NOBODY = 65534


@pytest.mark.needs("users")
def test_another_users_segment_is_refused_even_if_it_can_be_opened(name):
    Counter(name=name).close()
    os.chown(file_of(name), NOBODY, NOBODY)
    try:
        with pytest.raises(PermissionError, match=rf"another user \(uid {NOBODY}\)"):
            Counter(name=name)
    finally:
        os.chown(file_of(name), 0, 0)


@pytest.mark.needs("users")
@pytest.mark.skipif(not FOLDER.stat().st_mode & stat.S_IWOTH, reason="only we can write there")
def test_another_user_is_told_why_and_works_beside_us(name, processes):
    ours = Counter(1, name=name)

    def other_user():
        os.setuid(NOBODY)
        with pytest.raises(PermissionError, match=r"another user \(uid 0\)"):
            Counter(name=name)
        assert pickle.loads(pickle.dumps(Counter(2))) == 2

    processes.join(processes.start(other_user))
    assert ours == Counter.open(name) == 1


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("missing")])
def test_what_is_not_a_regular_file_is_refused(plant, name):
    plant(path := file_of(name))
    try:
        with pytest.raises(PermissionError, match="not a regular file"):
            Counter(name=name)
    finally:
        path.rmdir() if path.is_dir() else path.unlink()


def test_a_copied_segment_is_an_object_of_its_own(name):
    original = Counter(5, name=name)
    file_of(name + "-copy").write_bytes(file_of(name).read_bytes())
    restored = pickle.loads(pickle.dumps(Counter.open(name + "-copy")))
    assert (restored.increment(), original.value) == (6, 5)
