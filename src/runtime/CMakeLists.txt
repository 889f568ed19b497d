sluice_library(runtime
  SOURCES destination.cpp launch.cpp layout_links.cpp source.cpp tvm_pipeline_reader.cpp tvm_pipeline_writer.cpp
          weights.cpp
  PUBLIC sluice_pipeline sluice_scheduler
  PRIVATE sluice_numpy sluice_onnx sluice_tvm)
