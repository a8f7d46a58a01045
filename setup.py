import platform
import shutil
import sys
import sysconfig
from glob import glob
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
    sys.exit(
        "shm-atomics needs Linux on x86-64 or aarch64, for its futexes and /dev/shm; "
        f"this is {sys.platform} on {platform.machine()}."
    )

LIBRARY_SOURCES = [
    "library/*",
    "core/base/sleep",
    "core/segment/*",
    "core/ring/*",
    "core/values/*",
    "os/folder",
    "os/linux*",
]
LIBRARY_FLAGS = [
    "-std=c11",
    "-O3",
    "-fPIC",
    "-fno-lto",
    "-fvisibility=hidden",
    "-falign-functions=64",
]


class BuildWithLibrary(build_ext):
    """This also puts the C library and its header in the package's folder `c`."""

    def run(self) -> None:
        super().run()
        folder = Path(self.get_ext_fullpath("atomics._core")).with_name("c")
        folder.mkdir(exist_ok=True)
        shutil.copy("csrc/library/atomics.h", folder)
        sources = [path for each in LIBRARY_SOURCES for path in sorted(glob(f"csrc/{each}.c"))]
        # Once it is one object, every name but the public ones can be made local to it.
        whole = f"{self.build_temp}/atomics.o"
        self.spawn(
            [*self.compiler.compiler, *LIBRARY_FLAGS, "-r", "-nostdlib", "-o", whole, *sources]
        )
        self.spawn(["objcopy", "--localize-hidden", "--strip-debug", whole])
        self.compiler.create_static_lib([whole], "atomics", str(folder))


free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
setup(
    cmdclass={"build_ext": BuildWithLibrary},
    cffi_modules=["csrc/build.py:ffi"],
    options={} if free_threaded else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
