"""A C++ camera feeds a Python detector. The camera is killed, and started again."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from atomics import AbortFlag, Closed, Counter, PeerLost, Ring

NAME = f"camera-{os.getpid()}"
FRAMES_BEFORE_THE_KILL, FRAMES_IN_ALL = 20, 50


def build(folder):
    config = [sys.executable, "-m", "atomics", "config", "--cflags", "--libs"]
    flags = shlex.split(subprocess.check_output(config, text=True))
    source, program = Path(__file__).with_name("camera.cpp"), f"{folder}/camera"
    subprocess.run(["c++", "-std=c++17", "-O2", source, "-o", program, *flags], check=True)
    return program


def detect(program, rx, stop):
    camera, seen = subprocess.Popen([program, NAME]), 0
    while True:
        try:
            with rx.borrow_array() as frame:
                assert frame.min() == frame.max(), "a torn frame"
        except PeerLost:
            print(f"the camera was lost with status {camera.wait()}: starting another")
            camera = subprocess.Popen([program, NAME])
            rx.wait_for_peer()
        except Closed:
            print(f"the camera has closed with status {camera.wait()}")
            return seen
        else:
            seen += 1
            if seen == FRAMES_BEFORE_THE_KILL:
                camera.kill()
            if seen == FRAMES_IN_ALL:
                stop.set("enough")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Ring(capacity_bytes=20 << 20, name=NAME, persist=False) as ring,
        AbortFlag(name=f"{NAME}-stop", persist=False) as stop,
        Counter(name=f"{NAME}-taken", persist=False) as taken,
        ring.consumer() as rx,
    ):
        seen = detect(build(folder), rx, stop)
        print(f"{seen} whole frames of {taken.value} taken")
