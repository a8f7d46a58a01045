"""Sending functions and classes, by name or as copies, and giving them their globals."""
