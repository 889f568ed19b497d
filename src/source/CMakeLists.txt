sluice_library(source
  SOURCES source.cpp weights.cpp
  PUBLIC sluice_registry
  PRIVATE sluice_numpy sluice_remote sluice_tvm_format)
