#include "engines/tvm/executor.h"

#include <boost/scope/scope_exit.hpp>
#include <cstring>

#include "base/text.h"
#include "engines/tvm/host/last_error.h"
#include "engines/tvm/host/workspace.h"
#include "formats/tvm/device_copies.h"
#include "platform/division_guard.h"
#include "platform/fresh_page.h"
#include "platform/pages.h"
#include "tensor/buffer_pool.h"

namespace sluice::tvm {
namespace {

static_assert(BufferPool::kAlignment % kAlignment == 0);

ThreadTeam::Options for_library(ThreadTeam::Options threads, const Library& library) {
  threads.lockstep = library.uses_barriers();
  return threads;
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

void GraphExecutor::Buffer::hold_on_gpu(gpu::BufferPtr held) {
  hold({held, held->data()});
  gpu_buffer = std::move(held);
}

GraphExecutor::GraphExecutor(const TvmStage& stage, const std::vector<std::size_t>& inputs,
                             ThreadTeam::Options threads, GpuHost* gpu)
    : library_(Library::of(stage)), gpu_(gpu), team_(for_library(std::move(threads), *library_)) {
  const Graph graph = without_edge_copies(stage.graph());
  const StoragePlan plan = plan_storage(graph);
  buffers_.resize(plan.buffers.size());
  for (std::size_t entry = 0; entry < graph.entries.size(); ++entry) {
    if (graph.entries[entry].device_type == kDLCPU) continue;
    if (gpu_ == nullptr)
      fail("its graph has a tensor on a GPU and its kernel on the CPU; give the graph that TVM wrote");
    buffers_[plan.buffer_of[entry]].on_gpu = true;
  }
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) add_step(graph, node, plan.buffer_of);
  allocate_scratch(plan);
  for (const Node& node : graph.nodes) {
    const Tensor* weight = stage.weight_of(node);
    if (weight == nullptr) continue;
    Buffer& buffer = buffers_[plan.buffer_of[node.outputs[0]]];
    if (buffer.on_gpu) {
      buffer.hold_on_gpu(gpu_->upload(*weight));
    } else {
      buffer.hold(weight->data());
    }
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
    : GraphExecutor(stage, stage.all_inputs(), std::move(threads)) {}

// A GPU's buffers stay apart, since OpenCL has no addresses within one.
void GraphExecutor::allocate_scratch(const StoragePlan& plan) {
  std::size_t arena_bytes = 0;
  std::vector<std::pair<Buffer*, std::size_t>> offsets;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    Buffer& buffer = buffers_[i];
    buffer.bytes = plan.buffers[i].bytes;
    if (plan.buffers[i].use == StoragePlan::Use::kArgument) continue;
    working_bytes_ += buffer.bytes;
    if (plan.buffers[i].use == StoragePlan::Use::kOutput) {
      output_buffers_.push_back(i);
    } else if (buffer.on_gpu) {
      buffer.hold(gpu_->allocate(buffer.bytes));
    } else {
      offsets.emplace_back(&buffer, arena_bytes);
      arena_bytes += round_up(buffer.bytes, kAlignment);
    }
  }
  const std::shared_ptr<std::byte> arena = allocate_pages(arena_bytes);
  for (const auto& [buffer, offset] : offsets) buffer->hold({arena, arena.get() + offset});
}

void GraphExecutor::add_step(const Graph& graph, std::size_t node,
                             const std::vector<std::size_t>& buffer_of) {
  const Node& called = graph.nodes[node];
  if (called.is_argument() || called.is_view()) return;
  std::vector<std::size_t> entries = called.inputs;
  entries.insert(entries.end(), called.outputs.begin(), called.outputs.end());

  // These lists point into each other, so they get their full size first.
  Step& step =
      steps_.emplace_back(Step{.node = node,
                               .name = called.name,
                               .kernel = called.is_copy() ? nullptr : library_->find(called.function),
                               .copied_bytes = graph.entries[entries.back()].bytes(),
                               .shapes = std::vector<Shape>(entries.size()),
                               .tensors = std::vector<DLTensor>(entries.size()),
                               .codes = std::vector(entries.size(), kTensorCode)});
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = graph.entries[entries[i]];
    Shape& shape = step.shapes[i];
    shape = called.flatten ? Shape{static_cast<std::int64_t>(element_count(entry.shape))} : entry.shape;
    step.tensors[i] = {.device = entry.device_type == kDLCPU ? DLDevice{kDLCPU, 0} : gpu_->device(),
                       .ndim = static_cast<int>(shape.size()),
                       .dtype = entry.type,
                       .shape = shape.data()};
    step.values.push_back({.pointer = &step.tensors[i]});
    buffers_[buffer_of[entries[i]]].views.push_back(&step.tensors[i]);
    if (i >= called.inputs.size() && called.outputs.size() > 1 && entry.bytes() > 0)
      step.zeroed.emplace_back(&step.tensors[i], entry.bytes());
  }
}

// A producer with dynamic shapes may send anything, and kernels trust the sizes that they are told.
void GraphExecutor::bind(std::span<const Tensor> inputs) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    check_given(inputs_[i].spec, inputs[i].present());
    check_input(inputs_[i].spec, inputs[i].type(), inputs[i].shape());
    Buffer& buffer = buffers_[inputs_[i].buffer];
    if (buffer.on_gpu) {
      buffer.hold_on_gpu(inputs[i].gpu_buffer());
    } else {
      buffer.hold(aligned_data(inputs[i]));
    }
  }
  for (const std::size_t index : output_buffers_) {
    Buffer& buffer = buffers_[index];
    if (buffer.on_gpu) {
      buffer.hold_on_gpu(gpu_->gpu_run().output(buffer.bytes));
    } else {
      buffer.hold(BufferPool::global().acquire(buffer.bytes));
    }
  }
  team_.trapped().store(false, std::memory_order_relaxed);
}

void GraphExecutor::release() {
  const auto empty = [](Buffer& buffer) {
    buffer.memory.reset();
    buffer.gpu_buffer.reset();
  };
  for (const Port& input : inputs_) empty(buffers_[input.buffer]);
  for (const std::size_t index : output_buffers_) empty(buffers_[index]);
}

void GraphExecutor::call(Step& step) const {
  const auto on_host = [](const DLTensor& tensor) { return tensor.device.device_type == kDLCPU; };
  if (step.kernel == nullptr) {
    if (on_host(step.tensors.back()) && on_host(step.tensors.front())) {
      std::memcpy(step.tensors.back().data, step.tensors.front().data, step.copied_bytes);
    } else {
      gpu_->copy(step.tensors.back(), step.tensors.front(), step.copied_bytes);
    }
    return;
  }
  for (const auto& [tensor, bytes] : step.zeroed) {
    if (on_host(*tensor)) {
      std::memset(tensor->data, 0, bytes);
    } else {
      gpu_->stream().zero(tensor->data, bytes);
    }
  }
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

void GraphExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                        const RunContext& context) {
  const boost::scope::scope_exit released([&] { release(); });
  bind(inputs);

  const ThreadTeam::Scope scope(team_);
  const DivisionGuard guard(team_.trapped());
  for (Step& step : steps_) {
    if (context.stop.stop_requested()) throw nobody_waits();
    call(step);
    if (team_.trapped().load(std::memory_order_relaxed)) {
      fail("node {}: an integer division by zero, or one that overflows", quote(step.name));
    }
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [spec, shape, index] = outputs_[i];
    const Buffer& buffer = buffers_[index];
    outputs[i] = buffer.on_gpu ? Tensor::on_gpu(spec.type, shape, buffer.gpu_buffer)
                               : Tensor(spec.type, shape, buffer.memory);
  }
}

void GraphExecutor::observe(std::span<const Tensor> inputs, const CallObserver& observer,
                            const std::function<void(const std::function<void()>&)>& around) {
  const boost::scope::scope_exit released([&] { release(); });
  bind(inputs);
  const ThreadTeam::Scope scope(team_);
  const DivisionGuard guard(team_.trapped());
  const auto make_calls = [&] {
    for (Step& step : steps_) observer(step.node, [&] { call(step); });
  };
  around ? around(make_calls) : make_calls();
}

}  // namespace sluice::tvm
