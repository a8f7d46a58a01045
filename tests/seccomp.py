"""Make the kernel refuse futex_waitv to this process, as old kernels and some containers do."""

import ctypes
import struct

FUTEX_WAITV = 449
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL_WITH_ERRNO, ALLOW = 0x0005_0000, 0x7FFF_0000


def refuse_futex_waitv(error_number):
    """It binds this thread and those that it starts, for good: call it in a child process."""
    instructions = [
        (LOAD_WORD, 0, 0, 0),  # the system call's number
        (JUMP_IF_EQUAL, 0, 1, FUTEX_WAITV),
        (RETURN, 0, 0, FAIL_WITH_ERRNO | error_number),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0)) == 0
    assert libc.prctl(PR_SET_SECCOMP, word(MODE_FILTER), program) == 0
    assert libc.syscall(word(FUTEX_WAITV), None, 0, 0, None, 0) == -1
    assert ctypes.get_errno() == error_number
