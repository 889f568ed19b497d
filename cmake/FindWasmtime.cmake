# The makers' wheel `wasmtime`, unpacked into Wasmtime_ROOT. It must be the release that src/engines/wasm/wasmtime.h
# describes. Defines Wasmtime_LIBRARY and Wasmtime_NOTICES.
if(Wasmtime_ROOT)
  file(GLOB Wasmtime_LIBRARY CONFIGURE_DEPENDS ${Wasmtime_ROOT}/wasmtime/linux-*/_libwasmtime.so)
  file(GLOB Wasmtime_NOTICES ${Wasmtime_ROOT}/wasmtime-*.dist-info/licenses)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Wasmtime REQUIRED_VARS Wasmtime_LIBRARY)
