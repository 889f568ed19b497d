sluice_library(tensor
  SOURCES buffer_pool.cpp data_type.cpp magnitude.cpp padding.cpp raw_tensor.cpp rows.cpp signature.cpp tensor.cpp
  PUBLIC sluice_platform)
sluice_library(numpy
  SOURCES npy.cpp npz.cpp
  PUBLIC sluice_tensor
  PRIVATE LibArchive::LibArchive simdjson::simdjson)
