sluice_library(runtime
  SOURCES blocked_links.cpp launch.cpp source.cpp
  PUBLIC sluice_pipeline sluice_scheduler
  PRIVATE sluice_onnx)
