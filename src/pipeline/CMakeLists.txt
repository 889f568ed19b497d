sluice_library(pipeline
  SOURCES bundle.cpp compute.cpp independent_rows.cpp language_keys.cpp lazy_model.cpp pass_through.cpp pipeline_file.cpp
          resolve.cpp splice.cpp stage_keys.cpp state.cpp symbolic.cpp
  PUBLIC sluice_tensor
  PRIVATE sluice_numpy yaml-cpp::yaml-cpp)
