sluice_library(onnx_format
  SOURCES constants.cpp decoder.cpp discontinuity.cpp graph.cpp half.cpp model.cpp parts.cpp repairs.cpp reshape.cpp
          split.cpp split_graph.cpp stage.cpp types.cpp
          rows/elementwise.cpp rows/follow.cpp rows/indexing.cpp rows/layers.cpp rows/layout.cpp rows/node.cpp
  PUBLIC sluice_pipeline ONNX::onnx_proto sluice_protobuf)
