"""Timeouts, `abort=`, sleeping and awaiting."""
