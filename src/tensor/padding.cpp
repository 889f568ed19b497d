#include "tensor/padding.h"

#include <algorithm>

namespace sluice {
namespace {

// Copies what both lengths have. The rest is `value`, or empty strings.
Tensor with_axis_length(const Tensor& tensor, std::size_t axis, std::size_t length, double value) {
  Shape shape = tensor.shape();
  const std::size_t before = std::exchange(shape[axis], static_cast<std::int64_t>(length));
  if (before == length) return tensor;
  Tensor resized = Tensor::allocate(tensor.type(), shape);
  const auto middle = shape.begin() + static_cast<std::ptrdiff_t>(axis);
  const std::size_t runs = element_count({shape.begin(), middle});
  const std::size_t width = element_count({middle + 1, shape.end()});
  const auto copy = [&]<typename Element>(const Element& filler) {
    for (std::size_t run = 0; run < runs; ++run) {
      const auto from =
          tensor.elements<Element>().subspan(run * before * width, std::min(before, length) * width);
      const auto to = resized.elements<Element>().subspan(run * length * width, length * width);
      std::fill(std::ranges::copy(from, to.begin()).out, to.end(), filler);
    }
  };
  if (tensor.type() == DataType::kBytes) {
    copy(std::string());
  } else {
    with_element_type(tensor.type(), [&]<typename Element>() { copy(from_double<Element>(value)); });
  }
  return resized;
}

bool has_row_that_begins_with(const Tensor& tensor, double value) {
  return with_element_type(tensor.type(), [&]<typename Element>() {
    const double wanted = to_double(from_double<Element>(value));
    for (std::size_t i = 0; i < tensor.size(); i += tensor.size() / tensor.shape().front()) {
      if (to_double(tensor.elements<Element>()[i]) == wanted) return true;
    }
    return false;
  });
}

}  // namespace

std::size_t Padding::length_of(const TensorList& request) const {
  std::optional<std::size_t> length;
  for (const Input& input : inputs) {
    const Tensor& tensor = request[input.index];
    for (const std::size_t axis : input.axes) {
      const std::size_t size = tensor.shape()[axis];
      if (size < least_length || size > most_length || size != length.value_or(size)) return 0;
      length = size;
    }
    if (input.hides_start && has_row_that_begins_with(tensor, input.value)) return 0;
  }
  return length.value_or(0);
}

// A padded input has no other dynamic axis.
bool Padding::joinable(const TensorList& first, const TensorList& second) const {
  for (std::size_t i = 0; i < first.size(); ++i) {
    const Shape& one = first[i].shape();
    const Shape& other = second[i].shape();
    if (std::ranges::count(inputs, i, &Input::index) == 0 &&
        !std::equal(one.begin() + 1, one.end(), other.begin() + 1, other.end()))
      return false;
  }
  return true;
}

TensorList Padding::with_length(TensorList request, std::size_t length) const {
  for (const Input& input : inputs) {
    for (const std::size_t axis : input.axes)
      request[input.index] = with_axis_length(request[input.index], axis, length, input.value);
  }
  return request;
}

bool Padding::trim(TensorList& answer, std::size_t padded, std::size_t length) const {
  const auto is_as_expected = [&](const OutputAxis& output) {
    const Shape& shape = answer[output.index].shape();
    return output.axis < shape.size() && std::cmp_equal(shape[output.axis] - output.excess, padded);
  };
  if (!std::ranges::all_of(output_axes, is_as_expected)) return false;
  for (const auto& [index, axis, excess] : output_axes)
    answer[index] = with_axis_length(answer[index], axis, length + excess, 0);
  return true;
}

}  // namespace sluice
