# Sluice compiles against ONNX Runtime's headers, and loads the library at run time. Defines onnxruntime::headers,
# and OnnxRuntime_LIBRARY, the build that ships with Sluice: by default the one in Microsoft's wheel.
find_path(OnnxRuntime_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime/core/session onnxruntime)

if(NOT OnnxRuntime_LIBRARY)
  # Not cached, since the file's name changes with each release.
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib/python3*/site-packages/onnxruntime/capi/libonnxruntime.so.*
       OUTPUT_VARIABLE wheel_libraries)
  file(GLOB wheel_libraries CONFIGURE_DEPENDS ${wheel_libraries})
  list(POP_FRONT wheel_libraries OnnxRuntime_LIBRARY)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(OnnxRuntime REQUIRED_VARS OnnxRuntime_LIBRARY OnnxRuntime_INCLUDE_DIR)

if(OnnxRuntime_FOUND AND NOT TARGET onnxruntime::headers)
  file(REAL_PATH ${OnnxRuntime_LIBRARY} OnnxRuntime_LIBRARY)
  add_library(onnxruntime::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(onnxruntime::headers INTERFACE ${OnnxRuntime_INCLUDE_DIR})
  target_compile_definitions(onnxruntime::headers INTERFACE ORT_API_MANUAL_INIT)
  target_link_libraries(onnxruntime::headers INTERFACE ${CMAKE_DL_LIBS})
endif()
