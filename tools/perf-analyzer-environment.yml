# NVIDIA's perf_analyzer, which is inside this release of its client. It also needs Debian's libb64-0d.
name: sluice-perf-analyzer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip=26
  - pip:
      - tritonclient==2.51.0
      - nvidia-cuda-runtime-cu12==12.*
