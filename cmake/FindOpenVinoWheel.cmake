# Intel's wheels `openvino` and `tbb-devel`, unpacked into OpenVinoWheel_ROOT. Defines OpenVinoWheel::runtime, and
# OpenVinoWheel_FILES, which are what the module needs beside it.
if(OpenVinoWheel_ROOT)
  set(wheel ${OpenVinoWheel_ROOT}/openvino)
  file(GLOB OpenVinoWheel_LIBRARY CONFIGURE_DEPENDS ${wheel}/libs/libopenvino.so.*)
  file(GLOB OpenVinoWheel_FILES ${wheel}/libs/libopenvino_intel_*_plugin.so ${wheel}/libs/libopenvino_onnx_frontend.so.*)
  file(GLOB OpenVinoWheel_NOTICES ${wheel}-*.dist-info/licenses)
  list(APPEND OpenVinoWheel_FILES ${OpenVinoWheel_LIBRARY} ${wheel}/libs/libtbb.so.12 ${wheel}/libs/cache.json)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(OpenVinoWheel REQUIRED_VARS OpenVinoWheel_LIBRARY)

if(OpenVinoWheel_FOUND AND NOT TARGET OpenVinoWheel::runtime)
  add_library(OpenVinoWheel::runtime INTERFACE IMPORTED GLOBAL)
  target_include_directories(OpenVinoWheel::runtime INTERFACE ${wheel}/include ${OpenVinoWheel_ROOT}/include)
  target_link_libraries(OpenVinoWheel::runtime INTERFACE ${OpenVinoWheel_LIBRARY} ${wheel}/libs/libtbb.so.12)
endif()
