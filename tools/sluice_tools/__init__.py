"""Model generators, the demo and the benchmark. Sluice itself needs no Python."""
