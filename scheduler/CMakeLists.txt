sluice_library(scheduler
  SOURCES async_executor.cpp batcher.cpp near_lengths.cpp readings.cpp scheduler.cpp wiring.cpp
  PUBLIC sluice_tensor)
