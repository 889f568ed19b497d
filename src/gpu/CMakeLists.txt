# Apart from stage/, this folder needs only the standard library and the toolkits, so tests/transport builds anywhere.
include(GNUInstallDirs)

add_library(sluice_gpu STATIC buffer.cpp gpu.cpp links.cpp modules.cpp pool.cpp stream_set.cpp ../platform/installation.cpp)
target_link_libraries(sluice_gpu PUBLIC sluice_options Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(sluice_gpu PRIVATE SLUICE_MODULE_FOLDER="${CMAKE_INSTALL_LIBDIR}/sluice")

add_custom_target(modules)
function(sluice_module name)
  add_library(sluice-${name} MODULE ${ARGN})
  target_link_libraries(sluice-${name} PRIVATE sluice_options Threads::Threads)
  # RUNPATH, unlike RPATH, lets LD_LIBRARY_PATH choose the driver and NCCL.
  target_link_options(sluice-${name} PRIVATE LINKER:--enable-new-dtags)
  set_target_properties(sluice-${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(modules sluice-${name})
endfunction()

find_package(CudaDriver)
if(CudaDriver_FOUND)
  sluice_module(cuda cuda/context.cpp cuda/driver.cpp cuda/launch_gate.cpp cuda/peer_link.cpp cuda/program.cpp
                    cuda/status.cpp cuda/stream.cpp)
  target_link_libraries(sluice-cuda PRIVATE CudaDriver::driver)
  if(TARGET CudaDriver::nccl_headers)
    target_sources(sluice-cuda PRIVATE cuda/nccl_library.cpp cuda/nccl_link.cpp)
    target_compile_definitions(sluice-cuda PRIVATE SLUICE_HAS_NCCL)
    target_link_libraries(sluice-cuda PRIVATE CudaDriver::nccl_headers ${CMAKE_DL_LIBS})
  endif()
endif()

find_package(OpenCL)
if(OpenCL_FOUND)
  sluice_module(opencl opencl/context.cpp opencl/driver.cpp opencl/queue.cpp)
  target_compile_definitions(sluice-opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
  target_link_libraries(sluice-opencl PRIVATE OpenCL::OpenCL)
endif()
