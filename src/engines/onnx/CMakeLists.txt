sluice_library(onnx
  SOURCES cuda_executor.cpp executor.cpp graph.cpp infer_types.cpp kernel_times.cpp layout_edits.cpp
          linkable_stage.cpp model.cpp session.cpp small_executor.cpp stage.cpp types.cpp underflow.cpp
          values.cpp
  PUBLIC sluice_core ONNX::onnx_proto sluice_protobuf onnxruntime::onnxruntime
  PRIVATE sluice_gpu)
