sluice_library(pipeline
  SOURCES bundle.cpp checksum.cpp described_stage.cpp folder.cpp pipeline_file.cpp resolve.cpp yaml_value.cpp
  PUBLIC sluice_core
  PRIVATE OpenSSL::Crypto yaml-cpp::yaml-cpp)
