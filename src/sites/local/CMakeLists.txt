sluice_library(local
  SOURCES gpu_links.cpp launch.cpp states.cpp
  PUBLIC sluice_gpu_stage sluice_registry
  PRIVATE sluice_decoder sluice_remote)
