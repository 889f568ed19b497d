#include "engines/tvm/host/sorting.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "formats/tvm/element_type.h"

namespace sluice::tvm {
namespace {

Value argument(const Call& call, std::size_t index, int code, int other_code) {
  if (index >= call.values.size() || (call.codes[index] != code && call.codes[index] != other_code))
    fail("argument {} is missing or of the wrong kind", index);
  return call.values[index];
}

const DLTensor* tensor_at(const Call& call, std::size_t index) {
  return static_cast<const DLTensor*>(argument(call, index, kTensorCode, kArrayCode).pointer);
}

std::int64_t integer_at(const Call& call, std::size_t index) {
  return argument(call, index, kIntegerCode, kBoolCode).integer;
}

std::size_t product_of(std::span<const std::int64_t> sizes) {
  return std::reduce(sizes.begin(), sizes.end(), std::size_t{1}, std::multiplies());
}

std::span<const std::int64_t> shape_of(const DLTensor& tensor) {
  return {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
}

struct SortJob {
  const DLTensor* input = nullptr;
  std::int64_t axis = 0;
  bool ascending = true;
  const DLTensor* values = nullptr;
  const DLTensor* indices = nullptr;
  const DLTensor* lengths = nullptr;  // past its length, a row stays as it is
};

// Orders the positions of one row, of which only the first `wanted` matter.
template <typename Key>
void rank_row(const std::vector<Key>& keys, bool ascending, std::span<std::size_t> order,
              std::size_t wanted) {
  const auto less = [](Key a, Key b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  const auto before = [&](std::size_t a, std::size_t b) {
    if (less(keys[a], keys[b])) return ascending;
    return less(keys[b], keys[a]) ? !ascending : a < b;
  };
  if (wanted < order.size()) {
    std::ranges::partial_sort(order, order.begin() + static_cast<std::ptrdiff_t>(wanted), before);
  } else {
    std::ranges::sort(order, before);
  }
}

// The rows of a tensor along one axis.
struct Rows {
  std::size_t count;
  std::size_t length;
  std::size_t stride;

  std::size_t position(std::size_t row, std::size_t index) const {
    return ((((row / stride) * length) + index) * stride) + (row % stride);
  }
};

Rows rows_of(const DLTensor& tensor, std::int64_t axis) {
  if (axis < -tensor.ndim || axis >= tensor.ndim) fail("axis {} is out of range", axis);
  const auto shape = shape_of(tensor);
  const auto index = static_cast<std::size_t>(axis < 0 ? axis + tensor.ndim : axis);
  const std::size_t stride = product_of(shape.subspan(index + 1));
  return {product_of(shape.first(index)) * stride, static_cast<std::size_t>(shape[index]), stride};
}

template <typename Element>
Element index_as(std::size_t index) {
  if constexpr (std::is_same_v<Element, Bfloat16>) {
    return Bfloat16(static_cast<float>(index));
  } else {
    return static_cast<Element>(index);
  }
}

void write_row(const SortJob& job, const Rows& from, const Rows& to, std::size_t row,
               std::span<const std::size_t> order) {
  if (job.indices != nullptr) {
    with_element_type(data_type_of(job.indices->dtype), [&]<typename Index>() {
      auto* const indices = static_cast<Index*>(job.indices->data);
      for (std::size_t i = 0; i < to.length; ++i) indices[to.position(row, i)] = index_as<Index>(order[i]);
    });
  }
  if (job.values == nullptr) return;
  const std::size_t size = size_of(data_type_of(job.input->dtype));
  for (std::size_t i = 0; i < to.length; ++i) {
    std::memcpy(static_cast<std::byte*>(job.values->data) + (to.position(row, i) * size),
                static_cast<const std::byte*>(job.input->data) + (from.position(row, order[i]) * size), size);
  }
}

template <typename Key>
void read_row(const DLTensor& input, const Rows& rows, std::size_t row, std::vector<Key>& keys) {
  with_element_type(data_type_of(input.dtype), [&]<typename Element>() {
    for (std::size_t i = 0; i < rows.length; ++i) {
      const Element element = static_cast<const Element*>(input.data)[rows.position(row, i)];
      if constexpr (std::is_integral_v<Element>) {
        keys[i] = static_cast<Key>(+element);
      } else {
        keys[i] = static_cast<Key>(to_double(element));
      }
    }
  });
}

template <typename Key>
void sort_by(const SortJob& job, const Rows& from, const Rows& to) {
  std::vector<Key> keys(from.length);
  std::vector<std::size_t> order(from.length);
  for (std::size_t row = 0; row < from.count; ++row) {
    read_row(*job.input, from, row, keys);
    std::iota(order.begin(), order.end(), 0);
    std::size_t length = from.length;
    if (job.lengths != nullptr) {
      length = std::min<std::size_t>(length,
                                     std::max(0, static_cast<const std::int32_t*>(job.lengths->data)[row]));
    }
    rank_row(keys, job.ascending, std::span(order).first(length), to.length);
    write_row(job, from, to, row, order);
  }
}

// WebAssembly's kernels are not trusted with the host's memory.
bool has_fitting_tensors(const SortJob& job, const Rows& rows) {
  const auto type_of = [](const DLTensor* tensor) { return data_type_of(tensor->dtype); };
  if (job.lengths != nullptr &&
      (type_of(job.lengths) != DataType::kInt32 || product_of(shape_of(*job.lengths)) < rows.count))
    return false;
  if (job.values == nullptr) return true;
  return type_of(job.values) == type_of(job.input) &&
         (job.indices == nullptr || std::ranges::equal(shape_of(*job.indices), shape_of(*job.values)));
}

// The outputs' shape says how many elements of each row are wanted.
void sort_rows(const SortJob& job) {
  const Rows from = rows_of(*job.input, job.axis);
  const Rows to = rows_of(job.values != nullptr ? *job.values : *job.indices, job.axis);
  if (to.count != from.count || to.stride != from.stride || to.length > from.length ||
      !has_fitting_tensors(job, from))
    fail("its output does not fit its input");
  if (to.length == 0 || from.count == 0) return;
  const DataType type = data_type_of(job.input->dtype);
  if (is_floating(type)) {
    sort_by<double>(job, from, to);
  } else if (type == DataType::kUint64) {
    sort_by<std::uint64_t>(job, from, to);
  } else {
    sort_by<std::int64_t>(job, from, to);
  }
}

// Takes: input, values, axis, ascending.
void sort(const Call& call) {
  sort_rows({tensor_at(call, 0), integer_at(call, 2), integer_at(call, 3) != 0, tensor_at(call, 1)});
}

// Takes: input, indices, axis, ascending.
void argsort(const Call& call) {
  sort_rows({tensor_at(call, 0), integer_at(call, 2), integer_at(call, 3) != 0, nullptr, tensor_at(call, 1)});
}

// Takes: input, the length to sort of each row, indices, axis, ascending.
void argsort_nms(const Call& call) {
  sort_rows({.input = tensor_at(call, 0),
             .axis = integer_at(call, 3),
             .ascending = integer_at(call, 4) != 0,
             .indices = tensor_at(call, 2),
             .lengths = tensor_at(call, 1)});
}

// Takes: input, values and/or indices, k, axis, which of the two, ascending.
void topk(const Call& call) {
  const std::size_t count = call.values.size();
  const std::string_view wanted = argument(call, count - 2, kTextCode, kTextCode).text;
  sort_rows({.input = tensor_at(call, 0),
             .axis = integer_at(call, count - 3),
             .ascending = integer_at(call, count - 1) != 0,
             .values = wanted == "indices" ? nullptr : tensor_at(call, 1),
             .indices = wanted == "values" ? nullptr : tensor_at(call, wanted == "both" ? 2 : 1)});
}

}  // namespace

const HostFunction* find_sort(std::string_view name) {
  static const std::map<std::string_view, HostFunction> functions{
      {"tvm.contrib.sort.sort", sort},
      {"tvm.contrib.sort.argsort", argsort},
      {"tvm.contrib.sort.argsort_nms", argsort_nms},
      {"tvm.contrib.sort.topk", topk}};
  const auto found = functions.find(name);
  return found != functions.end() ? &found->second : nullptr;
}

}  // namespace sluice::tvm
