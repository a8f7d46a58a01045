"""Letting one more user into a file, by its access control list."""

import os
import struct

from .files import ignoring_failure, open_own

# The kernel's form of the list has a version, and then (tag, rights, id) in the order of the tags.
_ATTRIBUTE, _VERSION, _ENTRY = "system.posix_acl_access", b"\2\0\0\0", struct.Struct("<HHI")
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 1, 2, 4, 16, 32
_READ_WRITE = 6


def let_user_in(path: str, maker: int | None, user: int) -> None:
    with open_own(path, maker=maker) as fd:
        users = {user}
        with ignoring_failure:  # It has no list yet.
            entries = _ENTRY.iter_unpack(os.getxattr(fd, _ATTRIBUTE)[len(_VERSION) :])
            users |= {who for tag, _, who in entries if tag == _USER}
        rules = [(_OWNER, _READ_WRITE, 0), *((_USER, _READ_WRITE, who) for who in sorted(users))]
        rules += (_GROUP, 0, 0), (_MASK, _READ_WRITE, 0), (_OTHERS, 0, 0)
        os.setxattr(fd, _ATTRIBUTE, _VERSION + b"".join(_ENTRY.pack(*rule) for rule in rules))
