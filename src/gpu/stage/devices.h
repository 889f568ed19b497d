#pragma once

#include "gpu/links.h"
#include "platform/device.h"

// This machine's GPUs, by the names that users give them. Asking about one loads its module.
namespace sluice {

// Throws, naming the cause, unless this process can use the device, which may be of any kind. A host is not
// asked.
void require_device(const Device& device);

const gpu::DeviceInfo& info_of(const Device& device);
std::shared_ptr<gpu::Gpu> open_gpu(const Device& device);
std::uint64_t free_bytes_of(const Device& device);

// A GPU's name, its memory and roughly how much is used. A plan suits any GPU with the same description.
std::string describe_gpu(const Device& device);

// Throws, naming the cause, if there is no GPU of this kind.
std::vector<Device> list_gpus(Device::Kind kind);

// Opens a link between two CUDA devices, and proves it with a test pattern.
gpu::ProvenLink link_gpus(const Device& from, const Device& to, LinkChoice choice);

}  // namespace sluice
