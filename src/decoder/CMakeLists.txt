sluice_library(decoder SOURCES executor.cpp kv_cache.cpp sampler.cpp stage.cpp PUBLIC sluice_generation sluice_registry)
