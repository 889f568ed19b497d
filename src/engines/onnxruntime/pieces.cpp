#include "engines/onnxruntime/pieces.h"

#include <numeric>

#include "engines/onnxruntime/executor.h"
#include "engines/onnxruntime/infer_types.h"
#include "formats/onnx/parts.h"
#include "formats/onnx/stage.h"
#include "pipeline/pass_through.h"
#include "pipeline/resolve.h"
#include "platform/machine.h"
#include "scheduler/async_executor.h"

namespace sluice {
namespace {

// The weights of a copied node count for those that read it.
std::vector<double> weights_of_own_nodes(const SplitGraph& graph) {
  const GraphIndex& index = graph.index();
  std::vector<double> bytes = weight_bytes_by_node(index);
  for (int node = 0; node < index.graph().node_size(); ++node) {
    for (const std::string& name : index.reads(node)) {
      const int producer = index.producer(name);
      if (producer != GraphIndex::kNoNode && graph.copied(producer)) bytes[node] += bytes[producer];
    }
  }
  return bytes;
}

// A piece ends where few tensors cross and a heavy node begins, which is seldom inside a fusion.
Assignment assign_pieces(const SplitGraph& graph, double most_bytes) {
  const std::vector<double> bytes = weights_of_own_nodes(graph);
  std::vector<int> own;
  for (int node = 0; node < std::ssize(bytes); ++node) {
    if (!graph.copied(node)) own.push_back(node);
  }
  const std::vector<int> crossing = count_crossings(graph, own);
  Assignment piece_of(bytes.size());
  for (std::size_t first = 0, piece = 0; first < own.size(); ++piece) {
    const auto rank = [&](std::size_t at) { return std::pair(crossing[at], -bytes[own[at]]); };
    std::optional<std::size_t> best;
    std::size_t end = first;
    for (double sum = 0; end < own.size(); sum += bytes[own[end++]]) {
      const bool is_full = sum > 0 && bytes[own[end]] > 0 && sum + bytes[own[end]] > most_bytes;
      if ((is_full || 2 * sum >= most_bytes) && (!best || rank(end) <= rank(*best))) best = end;
      if (is_full) break;
    }
    for (end = end < own.size() ? best.value_or(end) : end; first < end; ++first)
      piece_of[own[first]] = piece;
  }
  return piece_of;
}

class PiecewiseExecutor final : public AsyncExecutor {
 public:
  PiecewiseExecutor(Pipeline pieces, std::vector<std::size_t> inputs, Device cpus)
      : pieces_(std::move(pieces)), inputs_(std::move(inputs)), cpus_(std::move(cpus)) {}

  std::size_t depth() const override { return 1; }
  std::uint64_t working_bytes() const override { return working_bytes_.load(); }

  void start(Call& call) override {
    Outcome outcome;
    Clock::duration running{};
    try {
      std::vector<Tensor> request(pieces_.signature.inputs.size());
      for (std::size_t i = 0; i < inputs_.size(); ++i) request[inputs_[i]] = call.inputs[i];
      const auto run = [&](std::size_t piece, const std::vector<Tensor>& inputs) {
        return run_piece(*pieces_.stages[piece].model, inputs, *call.context, running);
      };
      std::ranges::move(pass_through(pieces_, request, run), call.outputs.begin());
    } catch (const std::exception& error) {
      outcome.error = as_error(error);
    }
    outcome.ended = Clock::now();
    outcome.began = outcome.ended - running;
    call.finish(std::move(outcome));
  }

 private:
  std::vector<Tensor> run_piece(const Model& piece, const std::vector<Tensor>& inputs,
                                const RunContext& context, Clock::duration& running) {
    ExecutorRequest request{.inputs = std::vector<std::size_t>(inputs.size()), .devices = {cpus_}};
    std::iota(request.inputs.begin(), request.inputs.end(), 0);
    std::vector<Tensor> outputs(piece.signature().outputs.size());
    const Lock lock(one_at_a_time());
    {
      const auto executors = make_onnx_executors(piece.as<OnnxStage>().model(), request);
      const Clock::time_point began = Clock::now();
      executors.front()->run(inputs, outputs, context);
      running += Clock::now() - began;
      working_bytes_.store(std::max(working_bytes(), executors.front()->working_bytes()));
    }
    release_free_memory();
    return outputs;
  }

  static Mutex& one_at_a_time() {
    static Mutex mutex;
    return mutex;
  }

  const Pipeline pieces_;
  const std::vector<std::size_t> inputs_;
  const Device cpus_;
  std::atomic<std::uint64_t> working_bytes_ = 0;
};

}  // namespace

std::vector<double> weight_bytes_by_node(const GraphIndex& index) {
  std::map<std::string, double> sizes;
  for (const onnx::TensorProto& weight : index.graph().initializer()) {
    const auto range = external_range(weight);
    sizes[weight.name()] = static_cast<double>(range ? range->length : weight.ByteSizeLong());
  }
  std::vector<double> bytes(index.graph().node_size());
  for (int node = 0; node < std::ssize(bytes); ++node) {
    for (const std::string& name : index.reads(node)) bytes[node] += sizes[name];
    for_each_nested_node(index.graph().node(node), [&](const onnx::NodeProto& inner) {
      for (const onnx::AttributeProto& attribute : inner.attribute()) {
        if (const auto range = external_range(attribute.t()))
          bytes[node] += static_cast<double>(range->length);
      }
    });
  }
  return bytes;
}

Pipeline divide_by_weights(const OnnxModel& model, std::uint64_t most_bytes, const TypeOracle& types_of) {
  const SplitGraph graph(model);
  const Assignment piece_of = assign_pieces(graph, static_cast<double>(most_bytes));
  const std::size_t count = piece_of.empty() ? 1 : std::ranges::max(piece_of) + 1;
  if (count == 1) return single_stage(std::make_shared<OnnxStage>(model), {});
  const auto without_shapes = [&](const std::vector<std::string>& tensors) {
    TypesByName types = infer_types(model, tensors, nullptr, most_bytes);
    for (auto& [name, type] : types) {
      if (type.has_tensor_type()) type.mutable_tensor_type()->clear_shape();
    }
    return types;
  };
  return split_model(graph, piece_of, count, types_of ? types_of : without_shapes);
}

std::unique_ptr<Executor> make_piecewise_executor(const OnnxModel& model, const ExecutorRequest& request,
                                                  const Device& cpus) {
  return std::make_unique<PiecewiseExecutor>(divide_by_weights(model, request.piece_bytes), request.inputs,
                                             cpus);
}

}  // namespace sluice
