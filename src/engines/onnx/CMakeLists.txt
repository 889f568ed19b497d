sluice_library(onnx
  SOURCES errors.cpp executor.cpp graph.cpp infer_types.cpp kernel_times.cpp layout_edits.cpp linkable_stage.cpp
          model.cpp runtime.cpp session.cpp small_executor.cpp stage.cpp types.cpp underflow.cpp values.cpp
          cuda/executor.cpp cuda/input_checks.cpp cuda/libraries.cpp cuda/provider.cpp cuda/sessions.cpp
          cuda/tensor_cores.cpp
  PUBLIC sluice_core ONNX::onnx_proto sluice_protobuf onnxruntime::headers
  PRIVATE sluice_gpu)
set_target_properties(sluice_onnx PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

# A program finds ONNX Runtime beside itself.
function(sluice_link_onnxruntime_into folder)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${OnnxRuntime_LIBRARY} ${folder}/libonnxruntime.so SYMBOLIC)
endfunction()
sluice_link_onnxruntime_into(${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
