#pragma once

#include <functional>

#include "formats/tvm/byte_reader.h"
#include "formats/tvm/element_type.h"
#include "tensor/tensor.h"

// TVM's params format: a list of named tensors.
namespace sluice::tvm {

// A view of a tensor in a file or in memory. Its data may be unaligned.
struct Param {
  std::string_view name;
  DLDataType type{};
  Shape shape;
  std::string_view data;
};

bool is_params(std::string_view bytes);

// Returns the tensors in the file's order. Of tensors that share a name, TVM uses the last.
std::vector<Param> parse_params(std::string_view bytes);

// Reads one tensor record for each name. `count` is how many the file says there are.
std::vector<Param> read_records(ByteReader& reader, const std::vector<std::string_view>& names,
                                std::uint64_t count);

void write_params(const std::vector<Param>& params, const std::function<void(std::string_view)>& write);

}  // namespace sluice::tvm
