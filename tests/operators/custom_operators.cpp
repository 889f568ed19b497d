// A library of custom operators, as a user would write one for ONNX Runtime.
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include <algorithm>

namespace {

void cube(const Ort::Custom::Tensor<float>& input, Ort::Custom::Tensor<float>& output) {
  std::transform(input.Data(), input.Data() + input.NumberOfElement(), output.Allocate(input.Shape()),
                 [](float x) { return x * x * x; });
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for this name.
extern "C" __attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                               const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static auto* const domain = [] {
    auto* const made = new Ort::CustomOpDomain("test.sluice");
    made->Add(Ort::Custom::CreateLiteCustomOp("Cube", "CPUExecutionProvider", cube));
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, *domain);
}
