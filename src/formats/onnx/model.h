#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "base/snapshot.h"
#include "tensor/tensor.h"

namespace sluice {

using OperatorLibraries = std::vector<Snapshot::File>;

// An ONNX model whose large tensors all lie in files, so that it is cheap to copy and edit, and has no size
// limit. Their locations are real paths from the root folder, which lets one model draw on several folders.
struct OnnxModel {
  onnx::ModelProto proto;
  std::vector<std::shared_ptr<const ScratchDir>> storage;  // keeps our own weight files alive
  OperatorLibraries operators;                             // with the custom operators that it uses
  bool for_this_cpu = false;  // an engine has optimised it, and it is valid on no other
};

// Smaller tensors stay in the proto.
inline constexpr std::uint64_t kSmallestExternalTensor = 1024;

struct FileRange {
  std::filesystem::path file;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

// Where a tensor of an OnnxModel lies. Absent if the proto holds its data.
std::optional<FileRange> external_range(const onnx::TensorProto& tensor);

// External data must lie in the model's folder or, if the model is a symbolic link, in its target's. With
// `params`, it comes from that file instead.
OnnxModel load_onnx_model(const std::filesystem::path& file, const std::filesystem::path& params,
                          Snapshot& snapshot);

// Copies the tensors whose place in their file would misalign vector loads.
void align_weights(OnnxModel& model);

// Gives initializers of the main graph new values of the same type and shape.
void replace_weights(OnnxModel& model, const std::vector<NamedTensor>& weights);

// Writes the model, with all of its large tensors in `params`, which must be in the same folder.
void save_onnx_model(const OnnxModel& model, const std::filesystem::path& file,
                     const std::filesystem::path& params);

std::uint64_t weight_bytes_of(const OnnxModel& model);

}  // namespace sluice
