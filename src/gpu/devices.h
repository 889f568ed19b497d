#pragma once

#include "core/device.h"
#include "devices/transport/links.h"

// This machine's GPUs, by the names that users give them. Asking about one loads its module.
namespace sluice {

// Throws, naming the cause, unless this process can use the device, which may be of any kind. A host is not
// asked.
void require_device(const Device& device);

const gpu::DeviceInfo& info_of(const Device& device);
std::shared_ptr<gpu::Gpu> open_gpu(const Device& device);
std::uint64_t free_bytes_of(const Device& device);

// Its name, its memory, and roughly the share of that which is free. A plan for one suits any that is alike.
std::string describe_gpu(const Device& device);

// Throws, naming the cause, if there is none.
std::vector<Device> list_gpus(Device::Kind kind);

// Between two CUDA devices, proved with a pattern.
gpu::ProvenLink link_gpus(const Device& from, const Device& to, LinkChoice choice);

}  // namespace sluice
