#pragma once

#include "tensor/tensor.h"

// Tensors as the protocol's raw bytes, over either transport and in either direction.
namespace sluice {

// What one Sluice tells another that runs its stage, in the metadata's properties.
inline constexpr const char* kStageChecksumKey = "sluice_stage_checksum";

// In the metadata of every call: the checksum that the front expects.
inline constexpr const char* kWantedChecksumHeader = "sluice-stage-checksum";

// A numeric tensor as it is; for BYTES, one that holds each element's length and bytes.
Tensor as_binary(const Tensor& tensor);

// Throws unless such a tensor could take `size` bytes. `parameter` is what states the size.
void require_binary_size(DataType type, const Shape& shape, std::size_t size, std::string_view parameter);

// The bytes must have passed require_binary_size. Numbers stay in the buffer, which the tensor then owns.
Tensor from_binary(DataType type, const Shape& shape, std::shared_ptr<void> buffer, std::size_t size);

}  // namespace sluice
