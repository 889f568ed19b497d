sluice_library(profiler SOURCES profile.cpp sample.cpp PUBLIC sluice_pipeline sluice_scheduler)
