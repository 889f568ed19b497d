# PoCL runs OpenCL on the CPU, for the tests. It is apart because it needs other versions of LLVM and hwloc.
name: sluice-pocl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pocl-cpu=7.1
