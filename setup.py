import platform
import sys
import sysconfig

from setuptools import setup

if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
    sys.exit(
        "shm-atomics needs Linux on x86-64 or aarch64, for its futexes and /dev/shm; "
        f"this is {sys.platform} on {platform.machine()}."
    )

free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
setup(
    cffi_modules=["csrc/build.py:ffi"],
    options={} if free_threaded else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
