"""Segments and their lifetime, the base of every handle, and the table of kinds."""
