# The wheel, as scikit-build-core makes it. `make install` builds Sluice in the project's own environment, and
# the module is then an ordinary user of the C++ library.
cmake_minimum_required(VERSION 3.25)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
set(environment ${root}/build/env)
set(sluice_prefix ${CMAKE_BINARY_DIR}/prefix)
file(REMOVE_RECURSE ${sluice_prefix})
# pip's own settings must not reach the Python that sets up the environment.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PIP_CONSTRAINT --unset=MAKEFLAGS
          make -C ${root} install PREFIX=${sluice_prefix} PYTHON=${Python_EXECUTABLE}
  COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_CXX_COMPILER ${environment}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_CXX_COMPILER_LAUNCHER ${environment}/bin/ccache)
project(SluicePython LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind REQUIRED CONFIG)
find_package(Sluice REQUIRED PATHS ${sluice_prefix} NO_DEFAULT_PATH)
add_subdirectory(native)
# Debian's Python.h includes a header that lies where only Debian's compiler looks.
foreach(target IN ITEMS _native nanobind-static)
  target_compile_options(${target} PRIVATE "SHELL:-idirafter /usr/include")
endforeach()

install(TARGETS _native LIBRARY DESTINATION sluice)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_COMMAND}\" -E env --unset=PYTHONPATH
  \"${environment}/bin/python\" \"${root}/tools/fill_wheel.py\" \"${sluice_prefix}\" \"\${CMAKE_INSTALL_PREFIX}/sluice\")")
