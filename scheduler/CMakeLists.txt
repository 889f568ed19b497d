sluice_library(scheduler
  SOURCES affinity.cpp async_executor.cpp batcher.cpp batcher_sequences.cpp near_lengths.cpp readings.cpp scheduler.cpp
          sequences.cpp state_store.cpp wiring.cpp
  PUBLIC sluice_tensor)
