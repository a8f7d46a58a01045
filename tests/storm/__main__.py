import argparse
import itertools
import random
import sys
import time
from collections import Counter, defaultdict

from . import SCENES
from .round import Fault, play_round

KILLS_PER_ROUND = 20


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m storm", description="Run a crash storm.")
    parser.add_argument("--kills", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=SCENES, action="append", help="these scenes alone")
    options = parser.parse_args(arguments)
    if options.kills < 1:
        parser.error(f"--kills must be at least 1, not {options.kills}")

    names = options.only or list(SCENES)
    most = min(KILLS_PER_ROUND, -(-options.kills // len(names)))
    seeds = {name: random.Random(options.seed) for name in names}
    totals = defaultdict(Counter)
    left, began, fault = options.kills, time.monotonic(), None
    for number in itertools.count(1):
        # Each scene gets the same time. A kill in a pool takes twenty times as long as most.
        name, started = min(names, key=lambda each: totals[each]["seconds"]), time.monotonic()
        try:
            tally = play_round(SCENES[name], min(most, left), seeds[name].getrandbits(64))
        except Fault as error:
            fault = f"FAULT in round {number} ({name}): {error}"
            break
        totals[name].update(tally, seconds=time.monotonic() - started)
        if not (left := left - tally["kills"]):
            break

    columns = "kills", "stops", "operations"
    print(f"{'':10}" + "".join(f"{column:>12}" for column in columns))
    for name, total in totals.items():
        print(f"{name:10}" + "".join(f"{total[column]:12,}" for column in columns))
    took = time.monotonic() - began
    print(
        f"seed {options.seed}, {options.kills - left:,} kills, {took:.0f} s:", fault or "no fault"
    )
    return 1 if fault else 0


if __name__ == "__main__":
    sys.exit(main())
