"""A plugin for pytest that gives a project our objects before any of it is imported."""

import atomics.multiprocessing

atomics.multiprocessing.install()
