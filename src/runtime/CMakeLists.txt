sluice_library(runtime
  SOURCES launch.cpp layout_links.cpp source.cpp
  PUBLIC sluice_pipeline sluice_scheduler
  PRIVATE sluice_onnx)
