"""The table of settings in which every promise has to hold. promises.py has the promises.

`python -m settings NAME` checks them all in a process that `command` has prepared.
"""

import sys
from dataclasses import dataclass

from support import in_own_mounts

NOBODY, STRANGER = 65534, 54321
MEMORY_LIMIT = 64 << 20

OWN_SHM = "mount -t tmpfs tmpfs /dev/shm"
MOCK_GROUPS = f"{OWN_SHM} && mount -t tmpfs tmpfs /sys/fs/cgroup"
OVERLAY = (
    "mkdir -p {0}/lower {0}/upper {0}/work {0}/merged && mount -t overlay overlay "
    "-o lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/work {0}/merged"
)


@dataclass(frozen=True)
class Setting:
    mounts: str = ""  # This is a line of shell. Here and in `folder`, {0} is a scratch folder.
    folder: str = "/dev/shm"
    waiters: str = "threads"  # or "asyncio", "gevent" or "eventlet"
    control_group: int = 0  # This is the version of the one that has a memory limit.
    drops_root: bool = False
    has_stranger: bool = False

    @property
    def needs_root(self):
        return self.drops_root or self.has_stranger


SETTINGS = {
    "tmpfs": Setting(OWN_SHM),
    "tmpfs of 64 MB": Setting("mount -t tmpfs -o size=64m tmpfs /dev/shm"),
    "disk": Setting(folder="{0}"),
    "overlayfs": Setting(OVERLAY, "{0}/merged"),
    "memory limit, version 1": Setting(MOCK_GROUPS, control_group=1),
    "memory limit, version 2": Setting(MOCK_GROUPS, control_group=2),
    "asyncio": Setting(folder="{0}", waiters="asyncio"),
    "gevent": Setting(folder="{0}", waiters="gevent"),
    "eventlet": Setting(folder="{0}", waiters="eventlet"),
    "dropped root": Setting("mount -t tmpfs -o size=64m tmpfs /dev/shm", drops_root=True),
    "another user": Setting("mount -t tmpfs -o size=64m tmpfs /dev/shm", has_stranger=True),
}


def command(name, scratch):
    setting = SETTINGS[name]
    folder = f"ATOMICS_DIR={setting.folder.format(scratch)}"
    program = ["env", folder, sys.executable, "-m", "settings", name]
    return in_own_mounts(setting.mounts.format(scratch), program) if setting.mounts else program
