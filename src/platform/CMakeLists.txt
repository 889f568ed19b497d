sluice_library(platform
  SOURCES cgroup.cpp device.cpp division_guard.cpp machine.cpp pages.cpp process.cpp
  PUBLIC sluice_base
  PRIVATE Hwloc::hwloc)
