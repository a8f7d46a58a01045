"""Make the kernel refuse a system call to this process, as old kernels and some containers do.

A filter binds this thread and those that it starts, for good: set it in a child process.
"""

import ctypes
import platform
import struct

FUTEX_WAITV = 449
MEMBARRIER = {"aarch64": 283, "x86_64": 324}
NUMBERS = {
    "link": {"aarch64": [37], "x86_64": [86, 265]},
    "fcntl": {"aarch64": [25], "x86_64": [72]},
}
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
KILL, FAIL_WITH_ERRNO, ALLOW = 0x8000_0000, 0x0005_0000, 0x7FFF_0000


def _filter(number, action):
    instructions = [
        (LOAD_WORD, 0, 0, 0),  # the system call's number
        (JUMP_IF_EQUAL, 0, 1, number),
        (RETURN, 0, 0, action),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0)) == 0
    assert libc.prctl(PR_SET_SECCOMP, word(MODE_FILTER), program) == 0
    return libc


def die_on_futex_waitv():
    _filter(FUTEX_WAITV, KILL)


def die_on_membarrier():
    _filter(MEMBARRIER[platform.machine()], KILL)


def refuse(name, error_number):
    for number in NUMBERS[name][platform.machine()]:
        _filter(number, FAIL_WITH_ERRNO | error_number)


def refuse_futex_waitv(error_number):
    libc = _filter(FUTEX_WAITV, FAIL_WITH_ERRNO | error_number)
    assert libc.syscall(ctypes.c_ulong(FUTEX_WAITV), None, 0, 0, None, 0) == -1
    assert ctypes.get_errno() == error_number
