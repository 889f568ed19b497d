sluice_library(gpu SOURCES devices.cpp executor.cpp PUBLIC sluice_core sluice_transport)
