sluice_library(platform
  SOURCES affinity.cpp cgroup.cpp device.cpp division_guard.cpp machine.cpp pages.cpp process.cpp socket.cpp
  PUBLIC sluice_base
  PRIVATE Hwloc::hwloc)
