sluice_library(pipeline
  SOURCES bundle.cpp lazy_model.cpp pipeline_file.cpp precision.cpp resolve.cpp
  PUBLIC sluice_tensor
  PRIVATE yaml-cpp::yaml-cpp)
