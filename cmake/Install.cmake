include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME sluice)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Sluice)
set(dependency_dir ${CMAKE_INSTALL_LIBDIR}/sluice)

install(TARGETS sluice RUNTIME_DEPENDENCY_SET dependencies)
install(TARGETS sluice_shared EXPORT SluiceTargets RUNTIME_DEPENDENCY_SET dependencies FILE_SET HEADERS)

# The drivers, NCCL and the OpenCL loader are the machine's own.
foreach(module IN ITEMS sluice-cuda sluice-opencl)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ${dependency_dir})
    set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
endforeach()

install(FILES ${OnnxRuntime_LIBRARY} DESTINATION ${dependency_dir} RENAME libonnxruntime.so)

if(SLUICE_INSTALL_DEPENDENCIES)
  # All but the system's C library, so that the installed tree can be moved and outlives the build's.
  install(RUNTIME_DEPENDENCY_SET dependencies DESTINATION ${dependency_dir}
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|rt|util)\\.so")
  set_target_properties(sluice PROPERTIES INSTALL_RPATH $ORIGIN/../${dependency_dir})
  set_target_properties(sluice_shared PROPERTIES INSTALL_RPATH $ORIGIN/sluice)
  # A program has one C++ runtime, and that of an older compiler would not do for these libraries.
  target_link_libraries(sluice_shared INTERFACE
    $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${dependency_dir}/libstdc++.so.6>
    $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${dependency_dir}/libgcc_s.so.1>)
endif()

install(EXPORT SluiceTargets NAMESPACE Sluice:: FILE SluiceConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(SluiceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/SluiceConfigVersion.cmake DESTINATION ${package_dir})

set(share ${CMAKE_INSTALL_DATADIR})
install(FILES CHANGELOG.md CONTRIBUTING.md LICENSE README.md DESTINATION ${share}/doc/sluice)
install(DIRECTORY docs DESTINATION ${share}/doc/sluice)
cmake_path(SET onnxruntime_package NORMALIZE ${OnnxRuntime_LIBRARY}/../..)
install(FILES ${onnxruntime_package}/LICENSE ${onnxruntime_package}/ThirdPartyNotices.txt
        DESTINATION ${share}/doc/sluice/notices/onnxruntime OPTIONAL)
if(SLUICE_INSTALL_DEPENDENCIES)
  find_program(environment_python python PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES bin NO_DEFAULT_PATH REQUIRED)
  install(CODE "
    set(top \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\")
    execute_process(COMMAND \"${environment_python}\" \"${PROJECT_SOURCE_DIR}/tools/finish_install.py\"
      \"\${top}/${dependency_dir}\" \"\${top}/${share}/doc/sluice/notices\" COMMAND_ERROR_IS_FATAL ANY)")
endif()
install(DIRECTORY configs/ DESTINATION ${share}/sluice)
install(FILES systemd/gpu.conf DESTINATION ${share}/sluice)
install(FILES systemd/sluice.service systemd/sluice.socket systemd/sluice-grpc.socket DESTINATION lib/systemd/system)

# The program describes itself.
set(described ${PROJECT_BINARY_DIR}/described)
install(CODE "
  file(MAKE_DIRECTORY \"${described}\")
  execute_process(COMMAND \"$<TARGET_FILE:sluice>\" --man-page OUTPUT_FILE \"${described}/sluice.1\" COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND \"$<TARGET_FILE:sluice>\" --bash-completion OUTPUT_FILE \"${described}/sluice\" COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${described}/sluice.1 DESTINATION ${share}/man/man1)
install(FILES ${described}/sluice DESTINATION ${share}/bash-completion/completions)

# Each of these engines is a component, and so a package, of its own.
if(TARGET sluice-openvino)
  install(TARGETS sluice-openvino LIBRARY DESTINATION ${dependency_dir} COMPONENT openvino)
  set_target_properties(sluice-openvino PROPERTIES INSTALL_RPATH $ORIGIN/openvino:$ORIGIN)
  install(FILES ${OpenVinoWheel_FILES} DESTINATION ${dependency_dir}/openvino COMPONENT openvino)
  install(DIRECTORY ${OpenVinoWheel_NOTICES}/ DESTINATION ${share}/doc/sluice/notices/openvino COMPONENT openvino)
endif()
if(Wasmtime_FOUND)
  install(FILES ${Wasmtime_LIBRARY} DESTINATION ${dependency_dir} RENAME sluice-wasmtime.so COMPONENT wasm)
  install(DIRECTORY ${Wasmtime_NOTICES}/ DESTINATION ${share}/doc/sluice/notices/wasmtime COMPONENT wasm)
endif()
