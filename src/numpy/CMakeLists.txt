sluice_library(numpy SOURCES npy.cpp npz.cpp PUBLIC sluice_core PRIVATE LibArchive::LibArchive simdjson::simdjson)
