sluice_library(partitioner
  SOURCES assignment.cpp baseline.cpp batch_probe.cpp candidate.cpp compare.cpp device_pools.cpp engines.cpp
          gpu_times.cpp heavy_stage.cpp hosts.cpp measure_costs.cpp memory_limits.cpp partition.cpp
          placement_target.cpp planner.cpp written_plan.cpp
          tuning/parts_in_trial.cpp tuning/race.cpp tuning/real_samples.cpp tuning/tuner.cpp
  PUBLIC sluice_profiler sluice_search sluice_source
  PRIVATE sluice_numpy)
set_target_properties(sluice_partitioner PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
