sluice_library(gpu_stage SOURCES devices.cpp executor.cpp PUBLIC sluice_gpu sluice_scheduler)
