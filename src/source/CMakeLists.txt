sluice_library(source
  SOURCES language_model.cpp source.cpp weights.cpp
  PUBLIC sluice_registry
  PRIVATE sluice_numpy sluice_onnx_format sluice_remote sluice_tvm_format)
