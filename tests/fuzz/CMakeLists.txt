add_custom_target(fuzzers)

function(add_fuzzer name)
  add_executable(fuzz-${name} ${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${name})
endfunction()

foreach(name blob graph library mlf params wasm)
  add_fuzzer(${name} sluice_tvm_readers)
endforeach()
add_fuzzer(http sluice_http_codec)
add_fuzzer(grpc sluice_grpc_codec absl::log_globals)
