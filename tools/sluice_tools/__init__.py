"""Model generators, the demo and the benchmark. Sluice itself needs no Python."""

import os

# For ONNX Runtime in this process, and in every peer that it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
