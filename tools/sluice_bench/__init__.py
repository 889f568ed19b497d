"""The benchmarks: Sluice beside its peers, on the same two cores in one run."""
