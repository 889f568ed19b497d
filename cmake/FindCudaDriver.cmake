# The toolkit's driver API, and NCCL's header if it is there. FindCUDAToolkit would put the folder of the driver's
# stub on the run-time path. Defines CudaDriver::headers, CudaDriver::driver and CudaDriver::nccl_headers.
find_program(CudaDriver_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
cmake_path(SET nvcc_root NORMALIZE "${CudaDriver_NVCC}/../..")
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /targets/${CMAKE_SYSTEM_PROCESSOR}-linux OUTPUT_VARIABLE conda_roots)
set(cuda_roots ${CUDAToolkit_ROOT} ${conda_roots} $ENV{CUDA_PATH} ${nvcc_root} /usr/local/cuda)

find_path(CudaDriver_INCLUDE_DIR cuda.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_library(CudaDriver_LIBRARY cuda HINTS ${cuda_roots} PATH_SUFFIXES lib64/stubs lib/stubs)
find_path(CudaDriver_NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ${cuda_roots} PATH_SUFFIXES include)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CudaDriver REQUIRED_VARS CudaDriver_LIBRARY CudaDriver_INCLUDE_DIR)

if(CudaDriver_FOUND AND NOT TARGET CudaDriver::driver)
  add_library(CudaDriver::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(CudaDriver::headers INTERFACE ${CudaDriver_INCLUDE_DIR})

  add_library(CudaDriver::driver INTERFACE IMPORTED GLOBAL)
  target_link_libraries(CudaDriver::driver INTERFACE CudaDriver::headers)
  target_link_options(CudaDriver::driver INTERFACE LINKER:--push-state,--no-as-needed,${CudaDriver_LIBRARY},--pop-state)

  if(CudaDriver_NCCL_INCLUDE_DIR)
    add_library(CudaDriver::nccl_headers INTERFACE IMPORTED GLOBAL)
    target_include_directories(CudaDriver::nccl_headers INTERFACE ${CudaDriver_INCLUDE_DIR} ${CudaDriver_NCCL_INCLUDE_DIR})
  endif()
endif()
