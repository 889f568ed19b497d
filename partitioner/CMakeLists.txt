# The search sees only costs.
sluice_library(search
  SOURCES search/anneal.cpp search/blocks.cpp search/bounds.cpp search/branch_and_bound.cpp search/chain_labels.cpp
          search/chains.cpp search/cost_file.cpp search/cost_graph.cpp search/growing_stage.cpp search/placement.cpp
          search/probes.cpp search/problem.cpp search/search.cpp search/seating.cpp search/shortfall.cpp
          search/stages.cpp
  PUBLIC sluice_core)

sluice_library(partitioner
  SOURCES baseline.cpp batch_probe.cpp compare.cpp cutter.cpp dealing.cpp device_pools.cpp finalist.cpp
          gpu_times.cpp measure_costs.cpp partition.cpp plan.cpp planner.cpp subject.cpp trial.cpp onnx/cutter.cpp
          onnx/discontinuity.cpp onnx/node_times.cpp onnx/split.cpp onnx/split_graph.cpp tvm/cutter.cpp tvm/split.cpp
  PUBLIC sluice_profiler sluice_runtime sluice_search
  PRIVATE sluice_onnx sluice_tvm)
