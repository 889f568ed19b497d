sluice_library(onnx_format
  SOURCES discontinuity.cpp graph.cpp model.cpp split.cpp split_graph.cpp stage.cpp types.cpp
  PUBLIC sluice_pipeline ONNX::onnx_proto sluice_protobuf)
