#include "engines/wasm/executor.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "engines/tvm/host/abi.h"
#include "formats/tvm/element_type.h"
#include "formats/tvm/storage_plan.h"
#include "platform/pages.h"
#include "platform/processor.h"

namespace sluice::wasm {
namespace {

// One run's instance, with the program's tensors in its memory.
class Run {
 public:
  Run(const Program& program, const RunContext& context)
      : program_(program), guest_(*program.module, context), base_(guest_.grow(program.bytes)) {
    map_weights();
    const auto rest = guest_.bytes_at(base_ + program.weight_bytes, program.bytes - program.weight_bytes);
    madvise(rest.data(), rest.size(), MADV_HUGEPAGE);
  }

  std::span<std::byte> bytes_of(std::size_t entry) const {
    return guest_.bytes_at(address_of(entry), program_.graph.entries[entry].bytes());
  }

  std::uint64_t working_bytes() const { return guest_.memory_bytes() - program_.weight_bytes; }

  void call(const tvm::Node& node) {
    if (node.is_copy()) {
      std::memmove(bytes_of(node.outputs.front()).data(), bytes_of(node.inputs.front()).data(),
                   bytes_of(node.outputs.front()).size());
      return;
    }
    if (node.outputs.size() > 1) {  // a kernel such as `unique` fills only part of one
      for (const std::size_t entry : node.outputs) std::ranges::fill(bytes_of(entry), std::byte{});
    }
    if (call_kernel(node) == 0) return;
    fail("{}", guest_.last_error().empty() ? "its kernel failed" : printable(trim(guest_.last_error())));
  }

 private:
  struct Argument {
    GuestTensor tensor;
    std::array<std::int64_t, kMaxRank> shape{};
  };

  Address address_of(std::size_t entry) const {
    return static_cast<Address>(base_ + program_.offset_of[entry]);
  }

  // The mapping is private, so a stray write changes only this run's copy of a page. It is made writable
  // afterwards, or populating it would copy every page.
  void map_weights() const {
    const std::span<std::byte> place = guest_.bytes_at(base_, program_.weight_bytes);
    if (place.empty()) return;
    if (mmap(place.data(), place.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE,
             program_.weights.get(), 0) == MAP_FAILED ||
        mprotect(place.data(), place.size(), PROT_READ | PROT_WRITE) != 0)
      fail(ErrorCode::kInternal, "cannot map its weights: {}", system_error_text());
  }

  Argument argument_at(Address address, std::size_t entry, bool flatten) const {
    const tvm::Entry& described = program_.graph.entries[entry];
    const Shape shape =
        flatten ? Shape{static_cast<std::int64_t>(element_count(described.shape))} : described.shape;
    Argument argument{{.data = address_of(entry),
                       .rank = static_cast<std::int32_t>(shape.size()),
                       .type = described.type,
                       .shape = static_cast<Address>(address + offsetof(Argument, shape))}};
    std::ranges::copy(shape, argument.shape.begin());
    return argument;
  }

  // The frame has the tensors, then a value for each and for the result, and then their codes.
  std::int32_t call_kernel(const tvm::Node& node) {
    const auto count = static_cast<std::uint32_t>(node.inputs.size() + node.outputs.size());
    constexpr Address kArgumentSize = sizeof(Argument);
    constexpr Address kValueSize = sizeof(tvm::Value);
    constexpr Address kCodeSize = sizeof(int);
    const Address frame =
        guest_.allocate_workspace(std::uint64_t{count + 1} * (kArgumentSize + kValueSize + kCodeSize));
    const Address values = frame + (count * kArgumentSize);
    const Address codes = values + ((count + 1) * kValueSize);
    for (std::uint32_t i = 0; i < count; ++i) {
      const Address tensor = frame + (i * kArgumentSize);
      const std::size_t entry =
          i < node.inputs.size() ? node.inputs[i] : node.outputs[i - node.inputs.size()];
      guest_.write(tensor, argument_at(tensor, entry, node.flatten));
      guest_.write(values + (i * kValueSize), std::uint64_t{tensor});
      guest_.write(codes + (i * kCodeSize), tvm::kTensorCode);
    }
    const std::int32_t status = guest_.call_export(
        node.function, {values, codes, count, values + (count * kValueSize), codes + (count * kCodeSize), 0});
    guest_.free_workspace(frame);
    return status;
  }

  const Program& program_;
  Instance guest_;
  Address base_;
};

}  // namespace

Program::Program(const tvm::TvmStage& stage)
    : module(Module::of(stage)),
      graph(stage.graph()),
      signature(stage.signature()),
      input_entries(stage.input_entries()),
      weights(memfd_create("wasm-weights", MFD_CLOEXEC)) {
  if (!weights) fail(ErrorCode::kInternal, "cannot copy its weights to memory: {}", system_error_text());
  const tvm::StoragePlan plan = tvm::plan_storage(graph);
  std::map<std::size_t, std::uint64_t> offsets;  // by buffer
  OutputFile file(fmt::format("/proc/self/fd/{}", weights.get()));
  for (const tvm::Node& node : graph.nodes) {
    const Tensor* weight = stage.weight_of(node);
    if (weight == nullptr) continue;
    offsets[plan.buffer_of[node.outputs.front()]] = file.size();
    file.write(as_text(weight->bytes()));
    file.pad_to_multiple_of(tvm::kAlignment);
  }
  file.pad_to_multiple_of(kLargestPage);
  bytes = weight_bytes = file.size();
  for (const std::size_t buffer : plan.buffer_of) {
    if (offsets.emplace(buffer, bytes).second) bytes += round_up(plan.buffers[buffer].bytes, tvm::kAlignment);
    offset_of.push_back(offsets[buffer]);
  }
}

void WasmExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) {
  observe(inputs, outputs, context, [](std::size_t /*node*/, const std::function<void()>& call) { call(); });
}

void WasmExecutor::observe(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                           const RunContext& context, const tvm::CallObserver& observer) {
  const tvm::Graph& graph = program_->graph;
  Run run(*program_, context);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const TensorSpec& spec = program_->signature.inputs[inputs_[i]];
    check_given(spec, inputs[i].present());
    check_input(spec, inputs[i].type(), inputs[i].shape());
    std::ranges::copy(inputs[i].bytes(), run.bytes_of(program_->input_entries[inputs_[i]]).begin());
  }
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const tvm::Node& node = graph.nodes[index];
    if (node.is_argument() || node.is_view()) continue;
    observer(index, [&] { with_context("node " + quote(node.name), [&] { run.call(node); }); });
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const tvm::Entry& head = graph.entries[graph.heads[i]];
    outputs[i] = Tensor::allocate(tvm::data_type_of(head.type), head.shape);
    std::ranges::copy(run.bytes_of(graph.heads[i]), outputs[i].bytes().begin());
  }
  working_bytes_ = run.working_bytes();
}

}  // namespace sluice::wasm
