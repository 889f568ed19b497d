# The readers run no library's code, so the fuzzers link them alone.
sluice_library(tvm_format
  SOURCES format/blob.cpp format/device_copies.cpp format/element_type.cpp format/elf_library.cpp format/graph.cpp
          format/params.cpp format/storage_plan.cpp
  PUBLIC sluice_core dlpack::dlpack)

sluice_library(tvm
  SOURCES call_times.cpp engine.cpp executor.cpp gpu_graph.cpp library.cpp link.cpp module_files.cpp stage.cpp
          stage_builder.cpp trial.cpp unpack.cpp weights.cpp host/gpu_host.cpp host/services.cpp host/sorting.cpp
          host/thread_team.cpp host/workspace.cpp
  PUBLIC sluice_gpu sluice_tvm_format
  PRIVATE LibArchive::LibArchive ${CMAKE_DL_LIBS})
