sluice_library(scheduler
  SOURCES async_executor.cpp batcher.cpp readings.cpp scheduler.cpp wiring.cpp
  PUBLIC sluice_tensor)
