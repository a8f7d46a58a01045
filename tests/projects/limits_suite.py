"""The tests of the `limits` package, unedited, with our storage in place of its in-memory one.

    python limits_suite.py FOLDER

The same tests for other storages, which need servers, are left out.
"""

import os
import sys
from pathlib import Path

import pytest
from compare import fetch


class OurStorage:
    def pytest_collection_modifyitems(self, items):
        from limits.storage.base import TimestampedSlidingWindow

        from atomics.limits import AtomicsStorage

        class Marked(AtomicsStorage, TimestampedSlidingWindow):
            """This takes over the scheme. The mark tells the tests that windows follow the clock,
            and without it they pass only when they start at a lucky moment."""

            STORAGE_SCHEME = AtomicsStorage.STORAGE_SCHEME

        def parameters(item):
            return getattr(getattr(item, "callspec", None), "params", {})

        items[:] = [item for item in items if parameters(item).get("uri") == "memory://"]
        for number, item in enumerate(items):
            parameters(item)["uri"] = f"atomics://limits-{os.getpid()}-{number}?persist=false"
            if "expected_instance" in parameters(item):
                parameters(item)["expected_instance"] = Marked


if __name__ == "__main__":
    needs = "pytest-lazy-fixtures redis pymemcache"
    os.chdir(fetch("limits", "5.8.0", needs, Path(sys.argv[1]).resolve()))
    options = ["--noconftest", "-c", os.devnull, "--rootdir=.", "-q", "-W", "ignore"]
    files = ["tests/test_strategy.py", "tests/test_storage.py"]
    sys.exit(pytest.main(options + files, plugins=[OurStorage()]))
