# Also a project of its own, for a machine that has only CMake, a compiler, GoogleTest and the toolkit:
#   cmake -S tests/transport -B build/transport && cmake --build build/transport && ctest --test-dir build/transport
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(SluiceTransport LANGUAGES CXX)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
  list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
  find_package(Threads REQUIRED)
  find_package(GTest REQUIRED)
  include(GoogleTest)
  enable_testing()
  add_library(sluice_options INTERFACE)
  target_include_directories(sluice_options INTERFACE ${root}/src ${root})
  target_compile_options(sluice_options INTERFACE -O2)
  add_subdirectory(${root}/src/gpu gpu)
endif()

add_executable(transport-tests fault_test.cpp kernels.cpp transport_test.cpp)
target_link_libraries(transport-tests PRIVATE sluice_gpu GTest::gtest_main ${CMAKE_DL_LIBS})
add_executable(transport-bench bench.cpp kernels.cpp)
target_link_libraries(transport-bench PRIVATE sluice_gpu)
foreach(program transport-tests transport-bench)
  add_dependencies(${program} modules)
  target_link_options(${program} PRIVATE LINKER:--export-dynamic-symbol=*_twin)
endforeach()

# On whatever the machine has. They skip, and say why, where it has no GPU.
gtest_discover_tests(transport-tests DISCOVERY_MODE PRE_TEST TEST_PREFIX hardware. TEST_FILTER *Transport*
                     PROPERTIES LABELS hardware)

if(TARGET CudaDriver::nccl_headers)
  # Under the real names, so that the real module runs on them when LD_LIBRARY_PATH says so.
  set(double_folder ${CMAKE_CURRENT_BINARY_DIR}/double)
  add_library(cuda-double SHARED double/devices.cpp double/kernels.cpp double/machine.cpp double/streams.cpp)
  target_link_libraries(cuda-double PUBLIC sluice_options CudaDriver::headers Threads::Threads ${CMAKE_DL_LIBS})
  add_library(nccl-double SHARED double/nccl.cpp)
  target_link_libraries(nccl-double PRIVATE cuda-double CudaDriver::nccl_headers)
  set_target_properties(cuda-double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  set_target_properties(nccl-double PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  set_target_properties(cuda-double nccl-double PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${double_folder})
  gtest_discover_tests(transport-tests DISCOVERY_MODE PRE_TEST TEST_PREFIX double. TEST_FILTER -*opencl*
                       PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${double_folder})
endif()
