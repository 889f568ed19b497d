// libcudnn. Its heuristics offer two engines for any graph, of which the first uses tensor cores. Plans are
// counted as "cuDNN plan" when they are built, and as "convolution" and "tensor-core convolution" when they
// run.
#include <algorithm>

#include "tests/gpu/null/entry.h"

using namespace null_gpu;

namespace {

// From cudnn_graph.h, which the build does not need.
constexpr int kPlanDescriptor = 5;
constexpr int kHeuristicResults = 202;
constexpr int kEngineOfConfig = 300;
constexpr int kSharedMemoryOfConfig = 304;
constexpr int kConfigOfPlan = 401;
constexpr int kNumericalNotes = 1303;
constexpr int kTensorCoreNote = 0;
constexpr int kInt64Type = 3;

struct DnnHandle {
  void* stream = nullptr;
};

struct Descriptor {
  int kind = 0;
  bool tensor_cores = false;  // of an engine, its configuration or its plan
};

// Fills at most `room` values, and returns how many the attribute has.
std::int64_t read_attribute(const Descriptor& descriptor, int name, int type, std::int64_t room,
                            void* values) {
  auto* const* const descriptors = static_cast<Descriptor**>(values);
  switch (name) {
    case kHeuristicResults:
      if (room > 0) descriptors[0]->tensor_cores = true;
      return room > 0 ? std::min<std::int64_t>(room, 2) : 2;
    case kEngineOfConfig:
      if (room > 0) descriptors[0]->tensor_cores = descriptor.tensor_cores;
      return 1;
    case kNumericalNotes:
      if (room > 0) *static_cast<int*>(values) = kTensorCoreNote;
      return descriptor.tensor_cores ? 1 : 0;
    case kSharedMemoryOfConfig:
      if (room > 0) *static_cast<int*>(values) = 0;
      return 1;
    default:
      if (type == kInt64Type && room > 0) *static_cast<std::int64_t*>(values) = 0;
      return type == kInt64Type ? 1 : 0;
  }
}

}  // namespace

#define NULL_GPU_DNN(name)                 \
  int name(const DnnHandle* handle) {      \
    return enqueue(#name, handle->stream); \
  }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

NULL_GPU_DNN(cudnnActivationForward)
NULL_GPU_DNN(cudnnAddTensor)
NULL_GPU_DNN(cudnnBatchNormalizationForwardInference)
NULL_GPU_DNN(cudnnConvolutionBiasActivationForward)
NULL_GPU_DNN(cudnnConvolutionForward)
NULL_GPU_DNN(cudnnLRNCrossChannelForward)
NULL_GPU_DNN(cudnnPoolingForward)
NULL_GPU_DNN(cudnnReduceTensor)
NULL_GPU_DNN(cudnnSoftmaxForward)
NULL_GPU_CREATES(cudnnCreateActivationDescriptor)
NULL_GPU_CREATES(cudnnCreateConvolutionDescriptor)
NULL_GPU_CREATES(cudnnCreateFilterDescriptor)
NULL_GPU_CREATES(cudnnCreateLRNDescriptor)
NULL_GPU_CREATES(cudnnCreatePoolingDescriptor)
NULL_GPU_CREATES(cudnnCreateReduceTensorDescriptor)
NULL_GPU_CREATES(cudnnCreateTensorDescriptor)
NULL_GPU_COUNTED(cudnnDestroyActivationDescriptor)
NULL_GPU_COUNTED(cudnnDestroyConvolutionDescriptor)
NULL_GPU_COUNTED(cudnnDestroyFilterDescriptor)
NULL_GPU_COUNTED(cudnnDestroyLRNDescriptor)
NULL_GPU_COUNTED(cudnnDestroyPoolingDescriptor)
NULL_GPU_COUNTED(cudnnDestroyReduceTensorDescriptor)
NULL_GPU_COUNTED(cudnnDestroyTensorDescriptor)
NULL_GPU_COUNTED(cudnnDeriveBNTensorDescriptor)
NULL_GPU_COUNTED(cudnnSetActivationDescriptor)
NULL_GPU_COUNTED(cudnnSetConvolutionGroupCount)
NULL_GPU_COUNTED(cudnnSetConvolutionMathType)
NULL_GPU_COUNTED(cudnnSetConvolutionNdDescriptor)
NULL_GPU_COUNTED(cudnnSetFilterNdDescriptor)
NULL_GPU_COUNTED(cudnnSetLRNDescriptor)
NULL_GPU_COUNTED(cudnnSetPoolingNdDescriptor)
NULL_GPU_COUNTED(cudnnSetReduceTensorDescriptor)
NULL_GPU_COUNTED(cudnnSetTensorNdDescriptor)
NULL_GPU_COUNTED(cudnnGetReductionIndicesSize)
NULL_GPU_COUNTED(cudnnGetReductionWorkspaceSize)

std::size_t cudnnGetVersion() {
  return 91300;
}
const char* cudnnGetErrorString() {
  return "as the null GPU was told";
}
void cudnnGetLastErrorString(char* text) {
  *text = '\0';
}
int cudnnSetStream(DnnHandle* handle, void* stream) {
  return give(&handle->stream, stream);
}
int cudnnGetStream(const DnnHandle* handle, void** stream) {
  return give(stream, handle->stream);
}
int cudnnBackendCreateDescriptor(int kind, Descriptor** descriptor) {
  return give(descriptor, new Descriptor{kind});
}

int cudnnCreate(DnnHandle** handle) {
  return unless_failing(call(__func__), [&] { *handle = new DnnHandle; });
}

int cudnnDestroy(DnnHandle* handle) {
  delete handle;
  return 0;
}

int cudnnBackendDestroyDescriptor(Descriptor* descriptor) {
  delete descriptor;
  return 0;
}

int cudnnBackendFinalize(const Descriptor* descriptor) {
  return descriptor->kind == kPlanDescriptor ? call("cuDNN plan") : 0;
}

int cudnnBackendSetAttribute(Descriptor* descriptor, int name, int /*type*/, std::int64_t /*count*/,
                             const void* values) {
  if (name == kConfigOfPlan)
    descriptor->tensor_cores = (*static_cast<Descriptor* const*>(values))->tensor_cores;
  return 0;
}

int cudnnBackendGetAttribute(const Descriptor* descriptor, int name, int type, std::int64_t room,
                             std::int64_t* found, void* values) {
  const std::int64_t size = read_attribute(*descriptor, name, type, values != nullptr ? room : 0, values);
  return found != nullptr ? give(found, size) : 0;
}

int cudnnBackendExecute(const DnnHandle* handle, const Descriptor* plan) {
  if (plan->tensor_cores) count("tensor-core convolution");
  return enqueue("convolution", handle->stream);
}
}
// NOLINTEND(readability-identifier-naming)
