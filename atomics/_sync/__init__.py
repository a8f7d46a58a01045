"""Locks, and other ways for processes to wait for one another."""
