sluice_library(runtime
  SOURCES destination.cpp gpu_links.cpp kubernetes.cpp kubernetes_objects.cpp launch.cpp layout_links.cpp
          source.cpp tvm_pipeline_reader.cpp tvm_pipeline_writer.cpp weights.cpp
  PUBLIC sluice_gpu sluice_pipeline sluice_scheduler
  PRIVATE sluice_numpy sluice_onnx sluice_remote sluice_tvm yaml-cpp::yaml-cpp)
