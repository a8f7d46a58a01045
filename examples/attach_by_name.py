"""Programs that share nothing but a name count together. None is a child of multiprocessing."""

import os
import subprocess
import sys

from atomics import Counter

OTHER_PROGRAM = """
import sys
from atomics import Counter

hits = Counter.open(sys.argv[1])
for _ in range(100_000):
    hits += 1
"""


def main() -> None:
    name = f"example-hits-{os.getpid()}"
    hits = Counter(name=name)
    try:
        programs = [subprocess.Popen([sys.executable, "-c", OTHER_PROGRAM, name]) for _ in range(3)]
        for program in programs:
            program.wait()
        print(f"{len(programs)} programs counted {hits} hits")
    finally:
        hits.unlink()  # a named object stays until someone does this


if __name__ == "__main__":
    main()
