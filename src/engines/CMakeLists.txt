# What an engine implements.
sluice_library(engine SOURCES cutter.cpp PUBLIC sluice_pipeline sluice_scheduler sluice_search)

add_subdirectory(onnxruntime)
add_subdirectory(openvino)
add_subdirectory(python)
add_subdirectory(tvm)
add_subdirectory(wasm)
sluice_library(registry SOURCES registry.cpp
  PUBLIC sluice_engine
  PRIVATE sluice_onnxruntime sluice_openvino sluice_python sluice_tvm sluice_wasm)
