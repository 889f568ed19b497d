"""The GPU kit: tests and benchmarks for a GPU host that has no checkout and no network."""
