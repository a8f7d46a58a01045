"""Every use of the operating system's own interfaces, and of CPython's private ones."""
