#include "source/weights.h"

#include <algorithm>

#include "base/text.h"
#include "engines/registry.h"
#include "formats/tvm/pipeline_folder.h"
#include "formats/tvm/stage.h"
#include "pipeline/bundle.h"
#include "tensor/npz.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

std::vector<NamedTensor> copies_of(const std::vector<tvm::Param>& params) {
  for (const tvm::Param& param : params) {
    if (tvm::exact_data_type_of(param.type)) continue;
    fail("tensor {} is {}, which only TVM's own files can hold", quote(param.name), tvm::name_of(param.type));
  }
  tvm::Weights copied = tvm::copy_weights(params);
  std::vector<NamedTensor> weights;
  for (const tvm::Param& param : params) {
    if (auto held = copied.extract(std::string(param.name))) weights.push_back({held.key(), held.mapped()});
  }
  return weights;
}

Stage& find_stage(Pipeline& pipeline, std::string_view name) {
  std::vector<std::string> known = names_of(pipeline.stages);
  for (Stage& stage : pipeline.stages) {
    if (std::ranges::count(stage.param_groups, name) > 0) return stage;
    known.insert(known.end(), stage.param_groups.begin(), stage.param_groups.end());
  }
  if (const auto index = index_of(pipeline.stages, name)) return pipeline.stages[*index];
  fail(ErrorCode::kNotFound, "the pipeline has no stage or param group {}; {}", quote(name),
       suggest(name, known));
}

void check_weights(const std::vector<TensorSpec>& specs, std::vector<NamedTensor>& weights, Replace which) {
  if (which == Replace::kAll) {
    std::erase_if(weights, [&](const NamedTensor& weight) { return !index_of(specs, weight.name); });
    for (const TensorSpec& spec : specs) {
      if (!index_of(weights, spec.name))
        fail("weight {} is missing; it must be {}", quote(spec.name), describe(spec));
    }
  }
  for (const auto& [name, tensor] : weights) {
    const auto index = index_of(specs, name);
    if (!index) fail("it has no weight {}; {}", quote(name), suggest(name, names_of(specs)));
    if (const TensorSpec given = fixed_spec(name, tensor.type(), tensor.shape());
        !compatible(given, specs[*index])) {
      fail("weight {} is {}, but it must be {}", quote(name), describe(given), describe(specs[*index]));
    }
  }
}

}  // namespace

std::vector<NamedTensor> read_weights(const fs::path& path) {
  if (extension_of(path) == ".npz") return read_npz(path);
  if (fs::exists(path / kBundleManifest) || find_tvm_pipeline(path)) {
    fail("{} is a pipeline; name one stage's params file", path.string());
  }
  if (tvm::module_format().recognizes(path)) {
    Snapshot in_place;
    const ModelPtr model = load_model({.lib = path}, in_place);
    return with_context(path.string(), [&] { return copies_of(model->as<tvm::TvmStage>().params()); });
  }
  const MappedFile file(path);
  return with_context(path.string(), [&] { return copies_of(tvm::parse_params(file.text())); });
}

void write_weights(const fs::path& file, const std::vector<NamedTensor>& weights) {
  if (extension_of(file) == ".npz") {
    write_npz(file, weights);
  } else {
    write_whole_file(
        file, [&](const fs::path& partial) { tvm::write_params_file(partial, tvm::params_of(weights)); });
  }
}

Pipeline with_weights(Pipeline pipeline, std::string_view stage, std::vector<NamedTensor> weights,
                      Replace which) {
  Stage& changed = find_stage(pipeline, stage);
  with_context("stage " + quote(changed.name), [&] {
    if (changed.has_remote_replica())
      fail("it runs on another host, whose weights only that host can change");
    check_weights(changed.model->weight_specs(), weights, which);
    changed.checksum.clear();
    changed.model = changed.model->with_weights(weights);
  });
  return pipeline;
}

}  // namespace sluice
