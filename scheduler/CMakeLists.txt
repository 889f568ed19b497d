sluice_library(scheduler SOURCES scheduler.cpp PUBLIC sluice_core)
