#include "engines/tvm/host/gpu_host.h"

#include <boost/container/small_vector.hpp>
#include <cstring>

#include "base/text.h"

namespace sluice::tvm {
namespace {

constexpr std::size_t kUsualArguments = 16;

thread_local GpuHost* current_gpu_host = nullptr;

// Values arrive 64 bits wide. Makes one what the kernel declares, in place, and returns its size. An
// integer's low bytes come first, so it needs no change.
std::size_t narrow_argument(Value& value, DLDataType type) {
  if (type.code == kDLOpaqueHandle) return sizeof value.pointer;
  const bool is_integer = type.code == kDLInt || type.code == kDLUInt;
  if (type.lanes == 1 && (is_integer || (type.code == kDLFloat && type.bits == 64)))
    return std::clamp(type.bits / 8, 1, 8);
  if (type.lanes != 1 || type.code != kDLFloat || type.bits != 32)
    fail("a kernel takes a value of type code {} and {} bits, which TVM cannot pass", type.code, type.bits);
  const auto narrow = static_cast<float>(value.real);
  std::memcpy(&value, &narrow, sizeof narrow);
  return sizeof narrow;
}

void apply_setting(gpu::Launch& launch, DeviceCode::Setting setting, std::int64_t value) {
  if (value < 0) fail("a kernel is launched with a size of {}", value);
  const auto index = static_cast<std::size_t>(setting);
  if (setting == DeviceCode::Setting::kSharedBytes) {
    launch.shared_bytes = value;
  } else {
    (index < 3 ? launch.grid : launch.block).at(index % 3) = std::max<std::size_t>(value, 1);
  }
}

}  // namespace

DeviceKernels::DeviceKernels(std::vector<DeviceCode> code) : code_(std::move(code)) {
  for (std::size_t module = 0; module < code_.size(); ++module) {
    for (const DeviceCode::Kernel& kernel : code_[module].kernels)
      functions_.emplace(kernel.name, [module, &kernel](const Call& call) {
        GpuHost::current().launch(module, kernel, call);
      });
  }
  functions_.emplace("__tvm_prepare_global_barrier",
                     [](const Call& /*none*/) { GpuHost::current().prepare_global_barrier(); });
}

const HostFunction* DeviceKernels::find(std::string_view name) const {
  const auto found = functions_.find(name);
  return found != functions_.end() ? &found->second : nullptr;
}

GpuHost::GpuHost(std::shared_ptr<const DeviceKernels> kernels, gpu::StreamSet& streams)
    : kernels_(std::move(kernels)), streams_(streams) {
  for (const DeviceCode& code : kernels_->code())
    programs_.push_back(streams_.gpu->context().load(code.image));
}

GpuHost::Scope::Scope(GpuHost& host, gpu::GpuRun& gpu_run) {
  host.gpu_run_ = &gpu_run;
  current_gpu_host = &host;
}

// Reclaims every workspace, since a kernel that fails returns without freeing.
GpuHost::Scope::~Scope() {
  for (auto& [bytes, block] : current_gpu_host->workspaces_) block.taken = false;
  current_gpu_host = nullptr;
}

GpuHost& GpuHost::current() {
  if (current_gpu_host == nullptr)
    fail("it uses a GPU, but its graph puts it on the CPU; give the graph of this build");
  return *current_gpu_host;
}

const HostFunction* GpuHost::find_kernel(std::string_view name) {
  return current_gpu_host != nullptr ? current_gpu_host->kernels_->find(name) : nullptr;
}

gpu::BufferPtr GpuHost::upload(const Tensor& weight) const {
  std::shared_ptr<void> memory = allocate(weight.byte_count());
  copy({.data = memory.get(), .device = device()}, {.data = weight.data().get(), .device = {kDLCPU, 0}},
       weight.byte_count());
  return std::make_shared<gpu::Buffer>(streams_.gpu->context(), std::move(memory), weight.byte_count());
}

void GpuHost::copy(const DLTensor& to, const DLTensor& from, std::size_t bytes) const {
  if (bytes == 0) return;
  if (from.device.device_type == kDLCPU) {
    stream().upload(to.data, from.data, bytes);
  } else if (to.device.device_type == kDLCPU) {
    stream().download(to.data, from.data, bytes);
  } else {
    stream().copy(to.data, from.data, bytes);
    return;
  }
  stream().record()->wait();
}

void* GpuHost::allocate_workspace(std::size_t bytes) {
  auto block = workspaces_.lower_bound(bytes);
  while (block != workspaces_.end() && block->second.taken) ++block;
  if (block == workspaces_.end()) block = workspaces_.emplace(bytes, WorkspaceBlock{allocate(bytes)});
  block->second.taken = true;
  return block->second.memory.get();
}

bool GpuHost::free_workspace(void* memory) {
  for (auto& [bytes, block] : workspaces_) {
    if (block.memory.get() == memory) return std::exchange(block.taken, false);
  }
  return false;
}

void GpuHost::launch(std::size_t module, const DeviceCode::Kernel& kernel, const Call& call) {
  const std::size_t count = kernel.arguments.size();
  if (call.values.size() != count + kernel.settings.size()) {
    fail("kernel {} takes {}, but is given {}", quote(kernel.name),
         count_of(count + kernel.settings.size(), "argument"), call.values.size());
  }
  boost::container::small_vector<Value, kUsualArguments> values(call.values.begin(), call.values.end());
  boost::container::small_vector<void*, kUsualArguments> addresses;
  boost::container::small_vector<std::size_t, kUsualArguments> sizes;
  for (std::size_t i = 0; i < count; ++i) {
    sizes.push_back(narrow_argument(values[i], kernel.arguments[i]));
    addresses.push_back(&values[i]);
  }
  gpu::Launch launch{.arguments = {addresses.data(), count}, .argument_sizes = {sizes.data(), count}};
  for (std::size_t i = 0; i < kernel.settings.size(); ++i)
    apply_setting(launch, kernel.settings[i], values[count + i].integer);
  std::unique_ptr<gpu::Kernel>& loaded = loaded_[&kernel];
  if (!loaded) loaded = programs_.at(module)->kernel(kernel.name);
  stream().launch(*loaded, launch);
}

// As in TVM, the barrier's state is looked up in the first module only.
void GpuHost::prepare_global_barrier() {
  stream().zero(programs_.at(0)->variable("__tvm_global_barrier_state"), sizeof(std::uint32_t));
}

}  // namespace sluice::tvm
