sluice_library(scheduler SOURCES entrance.cpp readings.cpp rows.cpp scheduler.cpp wiring.cpp PUBLIC sluice_core)
