sluice_library(onnx
  SOURCES blocked_stage.cpp executor.cpp graph.cpp model.cpp session.cpp stage.cpp types.cpp values.cpp
  PUBLIC sluice_core ONNX::onnx_proto protobuf::libprotobuf onnxruntime::onnxruntime)
