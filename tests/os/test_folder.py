"""ATOMICS_DIR, and hosts that lack /dev/shm or /proc."""

import os
import sys
import textwrap

import pytest
from support import ROOT, in_own_mounts, python_command, run_python, run_quietly, shm_files

EVERYTHING = """
    import atomics, os

    if __name__ == "__main__":
        hits, queue, ring = atomics.Counter(name="hits"), atomics.Queue(), atomics.Ring()
        queue.put((atomics.SharedArray(4), bytes(9 << 20)))
        with atomics.ProcessPool(2) as pool, atomics.Lock(), ring.producer() as tx:
            os.chdir("/")
            list(pool.map(atomics.Counter.increment, [hits] * 4))
            tx.put(b"hello")
        hits.unlink()
        print(hits.value, queue.get()[0].shape, ring.consumer().get())
"""
RESULT = "4 (4,) b'hello'\n"
NO_DEV_SHM = "mount -t tmpfs tmpfs /dev && mknod -m 666 /dev/null c 1 3"


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(EVERYTHING))
    (tmp_path / "objects").mkdir()
    return [sys.executable, tmp_path / "program.py"]


def environment(folder):
    return os.environ | {"ATOMICS_DIR": str(folder)}


def test_everything_goes_in_the_stated_folder(tmp_path):
    source = """
        import atomics, os
        with atomics.Lock(name="gate"):
            print(*sorted(name.split(".")[-2] for name in os.listdir(os.environ["ATOMICS_DIR"])))
    """
    before = shm_files()
    assert run_python(source, env=environment(tmp_path)) == "name roster seg token\n"
    assert shm_files() == before
    listing = run_quietly([sys.executable, "-m", "atomics", "ls"], env=environment(tmp_path))
    assert "gate" in listing
    run_quietly([sys.executable, "-m", "atomics", "rm", "gate"], env=environment(tmp_path))
    assert os.listdir(tmp_path) == []


def test_a_stale_handle_spares_a_successor_that_has_its_inode(tmp_path):
    source = """
        import atomics
        (old := atomics.Counter(1, name="hits")).close()
        old.unlink()
        atomics.Counter(2, name="hits").close()
        old.unlink()
        print(atomics.Counter.open("hits"))
    """
    assert run_python(source, env=environment(tmp_path)) == "2\n"


def test_a_relative_folder_is_the_same_for_children(program, tmp_path):
    assert run_quietly(program, env=environment("objects"), cwd=tmp_path) == RESULT
    assert os.listdir(tmp_path / "objects") == []


def test_without_proc(program):
    assert run_quietly(in_own_mounts("mount -t tmpfs tmpfs /proc", program)) == RESULT


def test_without_dev_shm(program, tmp_path):
    env = environment(tmp_path / "objects")
    assert run_quietly(in_own_mounts(NO_DEV_SHM, program), env=env) == RESULT
    assert os.listdir(tmp_path / "objects") == []


def test_the_demo_without_dev_shm(tmp_path):
    demo = in_own_mounts(NO_DEV_SHM, [sys.executable, "-m", "atomics", "demo"])
    output = run_quietly(demo, env=environment(tmp_path))
    assert output.count("cannot run") == 2 and output.endswith("atomics lost nothing.\n")


REFUSALS = """
    import atomics

    for attempt in atomics.Counter, lambda: atomics.Ring(name="frames"):
        try:
            attempt()
        except OSError as error:
            print(error)
    atomics.Counter.from_buffer(bytearray(24)).increment()
"""


def check_refusals(output, folder):
    lines = output.splitlines()
    assert len(lines) == 2 and all("set ATOMICS_DIR" in each and folder in each for each in lines)


def test_no_dev_shm_names_the_variable():
    output = run_quietly(in_own_mounts(NO_DEV_SHM, python_command(REFUSALS)), env=environment(""))
    check_refusals(output, "/dev/shm")


@pytest.mark.parametrize("folder", ["/no/such/folder", __file__, "/proc/sys", "/dev/null"])
def test_a_folder_that_is_missing_or_cannot_hold_files(folder):
    check_refusals(run_python(REFUSALS, env=environment(folder)), f"ATOMICS_DIR={folder}")


@pytest.mark.parametrize("mount", ["-t tmpfs -o ro tmpfs", "-t mqueue mqueue"])
def test_a_file_system_that_cannot_do_the_job(mount, tmp_path):
    source = REFUSALS + "    import os; assert not os.listdir(os.environ['ATOMICS_DIR'])"
    command = in_own_mounts(f"mount {mount} {tmp_path}", python_command(source))
    check_refusals(run_quietly(command, env=environment(tmp_path)), f"ATOMICS_DIR={tmp_path}")


@pytest.mark.needs("seccomp")
@pytest.mark.parametrize(
    ("call", "error", "cause"), [("link", "EPERM", "hard links"), ("fcntl", "ENOLCK", "file locks")]
)
def test_a_folder_without_links_or_locks_is_refused_at_once(call, error, cause, tmp_path):
    source = f"""
        import atomics, errno, os, pytest, seccomp
        seccomp.refuse({call!r}, errno.{error})
        with pytest.raises(OSError, match={cause!r}):
            atomics.Counter()
    """
    run_python(source, env=environment(tmp_path), cwd=ROOT / "tests")
    assert os.listdir(tmp_path) == []


def test_opening_in_a_missing_folder_blames_the_folder():
    source = """
        import atomics, pytest
        with pytest.raises(FileNotFoundError, match="ATOMICS_DIR=/no/such/folder"):
            atomics.Counter.open("hits")
    """
    run_python(source, env=environment("/no/such/folder"))
