"""Shared numbers, flags and arrays."""
