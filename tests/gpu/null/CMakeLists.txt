set(null_folder ${CMAKE_CURRENT_BINARY_DIR}-gpu)
add_library(null-gpu SHARED counts.cpp cublas.cpp cudnn.cpp driver.cpp memory.cpp runtime.cpp)
target_link_libraries(null-gpu PRIVATE sluice_options CudaDriver::headers)
set_target_properties(null-gpu PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${null_folder})

# An empty library under each of NVIDIA's names leads to it, when LD_LIBRARY_PATH says so. The provider asks each
# for a symbol version of that name.
foreach(name IN ITEMS libcuda.so.1 libcudart.so.13 libcublas.so.13 libcublasLt.so.13 libcurand.so.10 libcudnn.so.9)
  file(CONFIGURE OUTPUT ${name}.map CONTENT "${name} {};\n")
  add_custom_command(TARGET null-gpu POST_BUILD VERBATIM BYPRODUCTS ${null_folder}/${name}
    COMMAND ${CMAKE_CXX_COMPILER} -shared -nostdlib -o ${null_folder}/${name}
            -Wl,-soname,${name},--version-script,${name}.map,--no-as-needed $<TARGET_FILE:null-gpu>)
endforeach()
