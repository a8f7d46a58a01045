"""CPython's own tests of multiprocessing, from the installed Python, run on our module.

    python cpython_suite.py START_METHOD [CLASS...]

They use the standard module, so this process first installs our objects in it.
"""

import multiprocessing
import multiprocessing.sharedctypes
import sys
import unittest

import atomics.multiprocessing as ours

CLASSES = {
    "Queue": ["_TestQueue", "TestSimpleQueue"],
    "Lock": ["_TestLock", "_TestSemaphore", "_TestCondition", "_TestEvent"],
    "Barrier": ["_TestBarrier"],
    "Value": ["_TestValue", "_TestArray", "_TestSharedCTypes"],
    "Pool": ["_TestPool", "_TestPoolWorkerErrors", "_TestPoolWorkerLifetime", "TestInitializers"],
}

# Every test of those classes that is left out, with the private attribute or repr that it tests.
EXCLUDED = {
    "_TestLock.test_repr_lock": "repr",
    "_TestLock.test_repr_rlock": "repr",
    "_TestEvent.test_repr": "repr",
    "TestSimpleQueue.test_closed": "_reader.closed, _writer.closed",
    "_TestPoolWorkerLifetime.test_pool_worker_lifetime": "_repopulate_pool",
}
# These helpers are left out of tests that otherwise run.
EXCLUDED_HELPERS = {"_TestCondition.check_invariant": "_sleeping_count, _wait_semaphore"}


ours.install()
for name in ours.sharedctypes.__all__:
    setattr(multiprocessing.sharedctypes, name, getattr(ours.sharedctypes, name))

from test import _test_multiprocessing as theirs  # noqa: E402


def runnable(name):
    base = getattr(theirs, name)
    if issubclass(base, unittest.TestCase):
        return base
    return type(name, (base, theirs.ProcessesMixin, unittest.TestCase), {"__module__": __name__})


for helper in EXCLUDED_HELPERS:
    owner, method = helper.split(".")
    setattr(getattr(theirs, owner), method, lambda *_: None)

# Children find these by name.
globals().update({name: runnable(name) for names in CLASSES.values() for name in names})


def main(start_method, *groups):
    multiprocessing.set_start_method(start_method, force=True)
    tests = [
        globals()[name](method)
        for group in groups or CLASSES
        for name in CLASSES[group]
        for method in unittest.defaultTestLoader.getTestCaseNames(globals()[name])
        if f"{name}.{method}" not in EXCLUDED
    ]
    return not unittest.TextTestRunner(sys.stdout).run(unittest.TestSuite(tests)).wasSuccessful()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
