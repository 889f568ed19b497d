list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

find_package(Threads REQUIRED)
find_package(Boost 1.86 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(dlpack REQUIRED)
find_package(fmt REQUIRED)
find_package(Hwloc REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ONNX REQUIRED)
find_package(onnxruntime 1.24 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(simdjson REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)

# Some packages of ONNX Runtime keep the API headers below the folder that their target names.
get_target_property(onnxruntime_includes onnxruntime::onnxruntime INTERFACE_INCLUDE_DIRECTORIES)
find_path(ONNXRUNTIME_API_DIR onnxruntime_cxx_api.h REQUIRED
          HINTS ${onnxruntime_includes} PATH_SUFFIXES core/session)
target_include_directories(onnxruntime::onnxruntime INTERFACE ${ONNXRUNTIME_API_DIR})
