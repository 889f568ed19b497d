# The programs of the GPU kit, as the install component `gpu-kit`. A plain install leaves it out.
if(NOT TARGET sluice-cuda)
  return()
endif()

if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()

add_executable(provider-peer EXCLUDE_FROM_ALL provider_peer.cpp)
target_link_libraries(provider-peer PRIVATE sluice_options onnxruntime::headers CudaDriver::driver
                                            nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

set(libraries ${CMAKE_INSTALL_LIBDIR}/sluice)
set(kit_only provider-peer transport-bench transport-tests)
set(component COMPONENT gpu-kit EXCLUDE_FROM_ALL)
set_target_properties(${kit_only} PROPERTIES INSTALL_RPATH $ORIGIN/../${libraries})
add_custom_target(gpu-kit-programs)
add_dependencies(gpu-kit-programs sluice ${kit_only})

install(TARGETS sluice ${kit_only} RUNTIME_DEPENDENCY_SET kit_dependencies RUNTIME ${component})
install(TARGETS sluice-cuda LIBRARY DESTINATION ${libraries} ${component})
install(RUNTIME_DEPENDENCY_SET kit_dependencies DESTINATION ${libraries} ${component}
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|cuda|dl|m|pthread|rt|util)\\.so")
