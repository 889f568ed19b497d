sluice_library(onnxruntime
  SOURCES allocator.cpp cutter.cpp engine.cpp errors.cpp executor.cpp infer_types.cpp kernel_times.cpp
          layout_edits.cpp layout_links.cpp model_parts.cpp pieces.cpp runtime.cpp session.cpp speed.cpp values.cpp
          worst_case.cpp cuda/executor.cpp cuda/graphs.cpp cuda/input_checks.cpp cuda/libraries.cpp
          cuda/provider.cpp cuda/sessions.cpp cuda/tensor_cores.cpp
  PUBLIC sluice_engine sluice_onnx_format onnxruntime::headers
  PRIVATE sluice_gpu_stage)
set_target_properties(sluice_onnxruntime PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

# A program finds ONNX Runtime beside itself.
function(sluice_link_onnxruntime_into folder)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${OnnxRuntime_LIBRARY} ${folder}/libonnxruntime.so SYMBOLIC)
endfunction()
sluice_link_onnxruntime_into(${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
