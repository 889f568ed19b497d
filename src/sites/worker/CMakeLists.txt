sluice_library(worker
  SOURCES call_server.cpp channel.cpp memory_limit.cpp process.cpp shared_heap.cpp worker_runner.cpp
  PUBLIC sluice_scheduler cereal::cereal
  PRIVATE sluice_gpu)
