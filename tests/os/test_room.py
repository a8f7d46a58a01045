"""How much room there is, under mocked control groups and on disks that fill."""

import errno
import os
import shutil

import pytest
from support import in_own_mounts, python_command, run_quietly, shm_files

from atomics import Counter, Ring, SharedArray
from atomics._os import control_groups, folder, room

MIB = 1 << 20


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def mock(memberships, contents):
        monkeypatch.setattr(control_groups, "ROOT", str(tmp_path))
        monkeypatch.setattr(control_groups, "MEMBERSHIPS", str(tmp_path / "own"))
        monkeypatch.setattr(room, "_credit", 0)
        for name, content in {"own": memberships, **contents}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return mock


def test_every_group_above_the_process_counts_and_its_caches_do_not(groups):
    groups(
        "0::/pod/app\n4:cpu,memory:/batch",
        {
            "pod/app/memory.max": "max",
            "pod/memory.max": 100,
            "pod/memory.current": 90,
            "pod/memory.stat": "file 70\nshmem 30\nactive_file 15\ninactive_file 25",
            "memory/batch/memory.limit_in_bytes": 200,
            "memory/batch/memory.usage_in_bytes": 150,
            "memory/batch/memory.stat": "inactive_file 1\ntotal_inactive_file 50",
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "other/memory.max": 1,
        },
    )
    assert sorted(control_groups.memory_limits()) == [(100, 50), (200, 100)]


@pytest.mark.parametrize("contents", [{}, {"memory.max": "?"}, {"memory.max/folder": 1}])
def test_files_that_cannot_be_read_mean_no_limit(groups, contents):
    groups("nonsense", contents)
    assert room.measure(folder.path()).memory_limit is None
    assert SharedArray(4 * MIB, "u1").shape == (4 * MIB,)


@pytest.mark.parametrize("make", [Counter, Ring, lambda: SharedArray(MIB, "u1", name="never")])
def test_an_object_that_would_pass_the_limit_is_refused(groups, make):
    if not room.lib.at_os_is_in_memory(os.fsencode(folder.path())):
        pytest.skip("only a tmpfs counts against a memory limit")
    before = shm_files()
    groups("0::/", {"memory.max": 32 * MIB, "memory.current": 31 * MIB})
    with pytest.raises(OSError, match=f"memory limit is {32 * MIB} bytes") as caught:
        make()
    assert caught.value.errno == errno.ENOSPC and shm_files() <= before


@pytest.fixture
def on_btrfs(tmp_path):
    """Runs the source with a small btrfs at sys.argv[1], and an overlay on it at sys.argv[2]."""
    if not shutil.which("mkfs.btrfs"):
        pytest.skip("mkfs.btrfs is missing")
    image, disk, merged = tmp_path / "image", tmp_path / "disk", tmp_path / "merged"
    mounts = (
        f"mkdir -p {disk} {merged} && rm -f {image} && truncate -s 48m {image} && "
        f"mkfs.btrfs -q --mixed {image} >/dev/null && mount -o loop {image} {disk} && "
        f"mkdir {disk}/l {disk}/u {disk}/w && mount -t tmpfs -o size=8m tmpfs /dev/shm && mount "
        f"-t overlay overlay -o lowerdir={disk}/l,upperdir={disk}/u,workdir={disk}/w {merged}"
    )
    return lambda source: run_quietly(in_own_mounts(mounts, python_command(source, disk, merged)))


@pytest.mark.needs("users")
@pytest.mark.parametrize("place", [1, 2], ids=["btrfs", "overlayfs on btrfs"])
def test_a_folder_that_copies_on_write_is_refused(on_btrfs, place):
    source = f"""
        import atomics, os, pytest, sys
        os.environ["ATOMICS_DIR"] = folder = sys.argv[{place}]
        before = os.listdir(folder)
        with pytest.raises(OSError, match="copies on write"):
            atomics.Counter()
        print(os.listdir(folder) == before)
    """
    assert on_btrfs(source) == "True\n"


@pytest.mark.needs("users")
def test_overflow_on_a_full_disk_that_copies_on_write_raises_and_loses_nothing(on_btrfs):
    source = """
        import atomics, contextlib, errno, os, pytest, sys
        os.environ["TMPDIR"] = disk = sys.argv[1]
        queue, sent = atomics.Queue(), 0

        def send():
            global sent
            queue.put((sent, bytes(300)))
            sent += 1

        while not queue._state()["disk_bytes"]:
            send()
        os.sync()
        with open(f"{disk}/filler", "wb", 0) as filler, contextlib.suppress(OSError):
            while filler.write(bytes(4096)):
                pass
        with pytest.raises(OSError, match="overflow folder") as caught:
            while True:
                send()
                sent % 50 or os.sync()
        assert caught.value.errno == errno.ENOSPC
        assert [number for number, _ in queue.get_many(10**6)] == list(range(sent))
        os.unlink(f"{disk}/filler")
        os.sync()
        send()
        print(queue.qsize())
    """
    assert on_btrfs(source) == "1\n"
