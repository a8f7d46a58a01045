"""The memory that a process uses, and the threads that its numerical libraries do."""

import os
import sys
from collections.abc import Mapping

from .files import ignoring_failure

_OPENMP = "OMP_NUM_THREADS"
# Each variable, and what the libraries that read it have for changing their mind.
_SETTERS = {
    _OPENMP: ["omp_set_num_threads"],
    "OPENBLAS_NUM_THREADS": [
        f"{prefix}openblas_set_num_threads{suffix}"
        for prefix in ("", "scipy_")
        for suffix in ("", "64_")
    ],
    "MKL_NUM_THREADS": ["MKL_Set_Num_Threads"],
    "BLIS_NUM_THREADS": ["bli_thread_set_num_threads"],
}
_OTHERS = "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS"
_LIBRARIES = "openblas", "mkl_rt", "libblis", "libgomp", "libiomp", "libomp"


def private_bytes(pid: int) -> int:
    """Its resident memory that is no file's. After a fork that includes what it has inherited."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, of_files, *_ = map(int, file.read(256).split())
    except (ProcessLookupError, FileNotFoundError):
        return 0
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


def thread_variables(count: int, is_stated: bool, is_for_fork: bool) -> dict[str, str]:
    """What to add to a worker's environment. Unless `is_stated`, the user's own choices stay."""
    names = [*_SETTERS, *_OTHERS]
    if not is_stated:  # Without a variable of their own, the BLAS libraries go by OpenMP's.
        names = [*_OTHERS] if _OPENMP in os.environ else names
        names = [name for name in names if name not in os.environ]
    if is_for_fork and "numba" in sys.modules:  # It refuses to see its variable change.
        names = [name for name in names if not name.startswith("NUMBA")]
    return dict.fromkeys(names, str(count))


def limit_loaded_libraries(variables: Mapping[str, str]) -> None:
    """A library reads its variable when it is loaded, which in a forked worker has happened."""
    if _OPENMP in variables and (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(int(variables[_OPENMP]))
    maps = ""
    with ignoring_failure, open("/proc/self/maps", "rb") as file:
        maps = os.fsdecode(file.read())
    code = [line[line.find("/") :] for line in maps.splitlines() if " r-x" in line]
    for path in {path for path in code for name in _LIBRARIES if name in path}:
        import ctypes  # It is slow to import.

        with ignoring_failure:
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            for name in _SETTERS.keys() & variables.keys():
                for setter in filter(None, (getattr(library, s, None) for s in _SETTERS[name])):
                    setter(ctypes.c_long(int(variables[name])))
