#include "partitioner/cutter.h"

#include "core/text.h"
#include "partitioner/onnx/cutter.h"
#include "partitioner/tvm/cutter.h"

namespace sluice {

std::unique_ptr<Cutter> make_cutter(const StageModel& model, const std::vector<NamedTensor>& sample,
                                    bool for_gpus) {
  if (auto cutter = make_onnx_cutter(model, sample, for_gpus)) return cutter;
  if (auto cutter = make_tvm_cutter(model, sample)) return cutter;
  fail("a model of this kind cannot be cut");
}

void refuse_unknown_cut(const std::string& tensor, const std::vector<std::string>& known) {
  fail(
      "cannot cut after {}: no node that the outputs need writes it, and `sluice inspect --cuts` lists some "
      "that do; {}",
      quote(tensor), suggest(tensor, known));
}

void require_nodes_on_both_sides(const std::string& tensor, std::size_t before, std::size_t after) {
  if (before > 0 && after > 0) return;
  fail("cannot cut after {}: the stage {} it would be empty; choose another tensor", quote(tensor),
       before == 0 ? "before" : "after");
}

}  // namespace sluice
