sluice_protobuf_sources(config)
sluice_library(triton
  SOURCES ${PROJECT_BINARY_DIR}/generated/triton/config.pb.cc import.cpp instances.cpp repository.cpp tensors.cpp
  PUBLIC sluice_base
  PRIVATE sluice_onnx_format sluice_source sluice_gpu_stage sluice_server)
target_include_directories(sluice_triton SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
add_dependencies(sluice_triton generated-triton)
