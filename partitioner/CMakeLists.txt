sluice_library(partitioner
  SOURCES assignment.cpp baseline.cpp batch_probe.cpp candidate.cpp compare.cpp device_pools.cpp gpu_times.cpp
          heavy_stage.cpp measure_costs.cpp partition.cpp placement_target.cpp planner.cpp
  PUBLIC sluice_profiler sluice_search sluice_source)
