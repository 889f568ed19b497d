sluice_library(wasm
  SOURCES engine.cpp executor.cpp imports.cpp instance.cpp module.cpp wasmtime.cpp
  PUBLIC sluice_engine
  PRIVATE sluice_gpu sluice_tvm ${CMAKE_DL_LIBS})

# A program that was just built finds wasmtime and the linker beside itself.
if(Wasmtime_LIBRARY)
  file(CREATE_LINK ${Wasmtime_LIBRARY} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sluice-wasmtime.so SYMBOLIC)
endif()
find_program(WASM_LD wasm-ld)
if(WASM_LD)
  file(CREATE_LINK ${WASM_LD} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/wasm-ld SYMBOLIC)
endif()
