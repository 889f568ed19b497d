# The search sees only costs.
sluice_library(search SOURCES cost_graph.cpp search.cpp PUBLIC sluice_core)

sluice_library(partitioner
  SOURCES compare.cpp cutter.cpp partition.cpp placement.cpp onnx/cutter.cpp onnx/node_times.cpp
          onnx/split.cpp onnx/split_graph.cpp tvm/cutter.cpp tvm/split.cpp
  PUBLIC sluice_profiler sluice_runtime sluice_search
  PRIVATE sluice_onnx sluice_tvm)
