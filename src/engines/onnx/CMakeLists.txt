sluice_library(onnx
  SOURCES executor.cpp graph.cpp infer_types.cpp layout_edits.cpp linkable_stage.cpp model.cpp
          session.cpp stage.cpp types.cpp values.cpp
  PUBLIC sluice_core ONNX::onnx_proto protobuf::libprotobuf onnxruntime::onnxruntime)

if(SLUICE_SANITIZERS)
  target_compile_options(sluice_onnx PUBLIC -include ${PROJECT_SOURCE_DIR}/cmake/prebuilt_protobuf.h)
endif()
