sluice_library(onnx
  SOURCES executor.cpp graph.cpp layout_edits.cpp linkable_stage.cpp model.cpp session.cpp stage.cpp
          types.cpp values.cpp
  PUBLIC sluice_core ONNX::onnx_proto protobuf::libprotobuf onnxruntime::onnxruntime)
