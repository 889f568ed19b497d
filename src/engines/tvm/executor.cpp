#include "engines/tvm/executor.h"

#include <boost/scope/scope_exit.hpp>
#include <cstring>
#include <numeric>

#include "core/buffer_pool.h"
#include "core/division_guard.h"
#include "core/pages.h"
#include "core/text.h"
#include "engines/tvm/format/storage_plan.h"
#include "engines/tvm/host/fresh_page.h"
#include "engines/tvm/host/last_error.h"
#include "engines/tvm/host/workspace.h"

namespace sluice::tvm {
namespace {

static_assert(BufferPool::kAlignment % kAlignment == 0);

ThreadTeam::Options for_library(ThreadTeam::Options threads, const Library& library) {
  threads.lockstep = library.uses_barriers();
  return threads;
}

std::vector<std::size_t> all_inputs_of(const TvmStage& stage) {
  std::vector<std::size_t> indices(stage.input_entries().size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// Another engine's tensor may be less aligned than the kernels assume.
std::shared_ptr<void> aligned_data(const Tensor& tensor) {
  if (tensor.data() && reinterpret_cast<std::uintptr_t>(tensor.data().get()) % kAlignment == 0)
    return tensor.data();
  const Tensor copy = Tensor::allocate(tensor.type(), tensor.shape());
  std::ranges::copy(tensor.bytes(), copy.bytes().begin());
  return copy.data();
}

}  // namespace

void GraphExecutor::Buffer::hold(std::shared_ptr<void> held) {
  memory = std::move(held);
  for (DLTensor* view : views) view->data = memory.get();
}

GraphExecutor::GraphExecutor(const TvmStage& stage, const std::vector<std::size_t>& inputs,
                             ThreadTeam::Options threads)
    : code_(stage.library()->code()), team_(for_library(std::move(threads), *stage.library())) {
  const Graph& graph = stage.graph();
  const StoragePlan plan = plan_storage(graph);
  buffers_.resize(plan.buffers.size());
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) add_step(stage, node, plan.buffer_of);

  std::size_t arena_bytes = 0;
  std::vector<std::pair<Buffer*, std::size_t>> offsets;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    buffers_[i].bytes = plan.buffers[i].bytes;
    if (plan.buffers[i].use == StoragePlan::Use::kOutput) output_buffers_.push_back(i);
    if (plan.buffers[i].use != StoragePlan::Use::kScratch) continue;
    offsets.emplace_back(&buffers_[i], arena_bytes);
    arena_bytes += round_up(buffers_[i].bytes, kAlignment);
  }
  working_bytes_ = arena_bytes;
  for (const std::size_t output : output_buffers_) working_bytes_ += buffers_[output].bytes;
  const std::shared_ptr<std::byte> arena = allocate_pages(arena_bytes);
  for (const auto& [buffer, offset] : offsets) buffer->hold({arena, arena.get() + offset});
  for (const Node& node : graph.nodes) {
    if (const Tensor* weight = stage.weight_of(node))
      buffers_[plan.buffer_of[node.outputs[0]]].hold(weight->data());
  }

  const auto port = [&](const TensorSpec& spec, std::size_t entry) {
    return Port{spec, graph.entries[entry].shape, plan.buffer_of[entry]};
  };
  for (const std::size_t index : inputs) {
    inputs_.push_back(port(stage.signature().inputs.at(index), stage.input_entries()[index]));
  }
  for (std::size_t i = 0; i < graph.heads.size(); ++i) {
    outputs_.push_back(port(stage.signature().outputs[i], graph.heads[i]));
  }
}

GraphExecutor::GraphExecutor(const TvmStage& stage, ThreadTeam::Options threads)
    : GraphExecutor(stage, all_inputs_of(stage), std::move(threads)) {}

void GraphExecutor::add_step(const TvmStage& stage, std::size_t node,
                             const std::vector<std::size_t>& buffer_of) {
  const Graph& graph = stage.graph();
  const Node& called = graph.nodes[node];
  if (called.is_argument() || called.is_view()) return;
  std::vector<std::size_t> entries = called.inputs;
  entries.insert(entries.end(), called.outputs.begin(), called.outputs.end());

  // These lists point into each other, so they get their full size first.
  Step& step =
      steps_.emplace_back(Step{.node = node,
                               .name = called.name,
                               .kernel = called.is_copy() ? nullptr : stage.library()->find(called.function),
                               .copied_bytes = graph.entries[entries.back()].bytes(),
                               .shapes = std::vector<Shape>(entries.size()),
                               .tensors = std::vector<DLTensor>(entries.size()),
                               .codes = std::vector(entries.size(), kTensorCode)});
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = graph.entries[entries[i]];
    Shape& shape = step.shapes[i];
    shape = called.flatten ? Shape{static_cast<std::int64_t>(element_count(entry.shape))} : entry.shape;
    step.tensors[i] = {.device = {kDLCPU, 0},
                       .ndim = static_cast<int>(shape.size()),
                       .dtype = entry.type,
                       .shape = shape.data()};
    step.values.push_back({.pointer = &step.tensors[i]});
    buffers_[buffer_of[entries[i]]].views.push_back(&step.tensors[i]);
    if (i >= called.inputs.size() && called.outputs.size() > 1)
      step.zeroed.emplace_back(&step.tensors[i], entry.bytes());
  }
}

// A producer with dynamic shapes may send anything, and kernels trust the sizes that they are told.
void GraphExecutor::bind(std::span<const Tensor> inputs) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    check_given(inputs_[i].spec, inputs[i].present());
    check_input(inputs_[i].spec, inputs[i].type(), inputs[i].shape());
    buffers_[inputs_[i].buffer].hold(aligned_data(inputs[i]));
  }
  for (const std::size_t index : output_buffers_) {
    buffers_[index].hold(BufferPool::global().acquire(buffers_[index].bytes));
  }
  team_.trapped().store(false, std::memory_order_relaxed);
}

void GraphExecutor::release() {
  for (const Port& input : inputs_) buffers_[input.buffer].memory.reset();
  for (const std::size_t index : output_buffers_) buffers_[index].memory.reset();
}

void GraphExecutor::call(Step& step) {
  if (step.kernel == nullptr) {
    std::memcpy(step.tensors.back().data, step.tensors.front().data, step.copied_bytes);
    return;
  }
  for (const auto& [tensor, bytes] : step.zeroed) std::memset(tensor->data, 0, bytes);
  Value result{};
  int result_code = kNullCode;
  const auto count = static_cast<int>(step.values.size());
  const auto kernel = [&] {
    return step.kernel(step.values.data(), step.codes.data(), count, &result, &result_code, nullptr);
  };
  if (on_fresh_stack_page(kernel) == 0) return;
  Workspace::of_this_thread().free_all();
  const std::string cause = std::exchange(last_error(), {});
  fail("node {}: {}", quote(step.name), cause.empty() ? "its kernel failed" : printable(trim(cause)));
}

void GraphExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const boost::scope::scope_exit released([&] { release(); });
  bind(inputs);

  const ThreadTeam::Scope scope(team_);
  const DivisionGuard guard(team_.trapped());
  for (Step& step : steps_) {
    call(step);
    if (team_.trapped().load(std::memory_order_relaxed)) {
      fail("node {}: an integer division by zero, or one that overflows", quote(step.name));
    }
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    outputs[i] = {outputs_[i].spec.type, outputs_[i].shape, buffers_[outputs_[i].buffer].memory};
  }
}

void GraphExecutor::observe(std::span<const Tensor> inputs, const Observer& observer) {
  const boost::scope::scope_exit released([&] { release(); });
  bind(inputs);
  const ThreadTeam::Scope scope(team_);
  const DivisionGuard guard(team_.trapped());
  for (Step& step : steps_) observer(step.node, [&step] { call(step); });
}

}  // namespace sluice::tvm
