sluice_library(pipeline
  SOURCES bundle.cpp independent_rows.cpp lazy_model.cpp pipeline_file.cpp precision.cpp resolve.cpp splice.cpp
          stage_keys.cpp state.cpp symbolic.cpp
  PUBLIC sluice_tensor
  PRIVATE sluice_numpy yaml-cpp::yaml-cpp)
