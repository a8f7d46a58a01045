"""Declaring, timing and reporting benchmarks. Nothing here knows a workload."""
