"""Checks what each folder of the C code includes. Run it from the repository's root."""

import os
import re
import sys
from pathlib import Path

# Each folder may include its own headers, those of these folders, and whatever they may include.
BELOW = {
    "os": [],
    "core/base": ["os"],
    "core/pool": [],
    "core/segment": ["core/base"],
    "core/values": ["core/base"],
    "core/sync": ["core/segment"],
    "core/ring": ["core/segment"],
    "core/broadcast": ["core/ring"],
    "core/queue": ["core/sync"],
    "core/dict": ["core/sync"],
    "library": ["core/ring", "core/values"],
}


def reach(folder: str) -> set[str]:
    return {folder}.union(*map(reach, BELOW[folder]))


def faults(path: Path) -> list[str]:
    allowed = reach(str(path.parent.relative_to("csrc")))
    return [
        f"{path} may not include {name}"
        for name in re.findall(r'#include (?:"|<(?=Python))([^">]+)', path.read_text())
        if not (path.parent / name).exists()
        or os.path.relpath((path.parent / name).parent, "csrc") not in allowed
    ]


if __name__ == "__main__":
    sources = [path for path in Path("csrc").rglob("*.[ch]") if path.parts[1] != "python"]
    sys.exit("\n".join(fault for path in sources for fault in faults(path)) or None)
