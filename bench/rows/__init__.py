"""The benchmarks, a module per topic. Each lists its own in ROWS."""
