sluice_library(scheduler SOURCES entrance.cpp rows.cpp scheduler.cpp PUBLIC sluice_core)
