#include "engines/onnxruntime/model_parts.h"

#include "engines/onnxruntime/infer_types.h"
#include "formats/onnx/parts.h"

namespace sluice {
namespace {

class OnnxParts final : public ModelParts {
 public:
  OnnxParts(std::unique_ptr<SplitGraph> graph, const std::vector<std::string>& refusals, std::size_t wanted)
      : graph_(std::move(graph)), parts_(assign_parts(*graph_, refusals, wanted)) {}

  std::size_t size() const override { return parts_.refusals.size(); }
  const std::string& refusal(std::size_t part) const override { return parts_.refusals.at(part); }

  Pipeline join(const std::vector<std::size_t>& stage_of_part) const override {
    std::vector<std::size_t> stage_of = parts_.part_of;
    for (std::size_t& stage : stage_of) stage = stage_of_part.at(stage);
    return split_model(*graph_, stage_of, stage_of_part.back() + 1,
                       [&](const std::vector<std::string>& tensors) {
                         return infer_certain_types(graph_->model(), tensors);
                       });
  }

 private:
  std::unique_ptr<SplitGraph> graph_;
  GraphParts parts_;
};

}  // namespace

std::unique_ptr<ModelParts> divide_onnx(std::unique_ptr<SplitGraph> graph,
                                        const std::vector<std::string>& refusals, std::size_t wanted) {
  return std::make_unique<OnnxParts>(std::move(graph), refusals, wanted);
}

}  // namespace sluice
