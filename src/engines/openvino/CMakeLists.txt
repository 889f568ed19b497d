sluice_library(openvino SOURCES engine.cpp executor.cpp refusals.cpp PUBLIC sluice_engine PRIVATE sluice_onnxruntime)

if(TARGET OpenVinoWheel::runtime)
  sluice_module(openvino module/runtime.cpp)
  target_link_libraries(sluice-openvino PRIVATE OpenVinoWheel::runtime)
endif()
