sluice_library(tvm
  SOURCES call_times.cpp cutter.cpp engine.cpp executor.cpp gpu_graph.cpp graph_engine.cpp library.cpp trial.cpp
          host/gpu_host.cpp host/services.cpp host/sorting.cpp host/thread_team.cpp host/workspace.cpp
  PUBLIC sluice_engine sluice_gpu_stage sluice_tvm_format
  PRIVATE ${CMAKE_DL_LIBS})
