add_library(custom-operators MODULE custom_operators.cpp)
target_link_libraries(custom-operators PRIVATE onnxruntime::headers)
