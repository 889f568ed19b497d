#include "sluice/v1/tensor.h"

#include <algorithm>

#include "api/convert.h"
#include "source/weights.h"

namespace sluice::v1 {

Tensor::Tensor(DataType type, Shape shape, std::shared_ptr<const void> elements)
    : type_(type), shape_(std::move(shape)), data_(std::move(elements)) {
  at_boundary([&] {
    size_ = element_count({shape_.begin(), shape_.end()});
    if (type >= DataType::kOther) fail("a tensor needs a numeric or string type");
    if (!data_ && size_ > 0) fail("a tensor of {} elements needs data", size_);
  });
}

Tensor Tensor::copy_of(DataType type, const Shape& shape, const void* elements, std::size_t count) {
  return at_boundary([&] {
    const sluice::Shape sizes(shape.begin(), shape.end());
    if (element_count(sizes) != count) {
      fail("shape {} has {} elements, but {} were given", format_shape(sizes), element_count(sizes), count);
    }
    const sluice::Tensor copy = sluice::Tensor::allocate(to_internal(type), sizes);
    if (type == DataType::kString) {
      std::copy_n(static_cast<const std::string*>(elements), count, copy.elements<std::string>().begin());
    } else {
      std::copy_n(static_cast<const std::byte*>(elements), copy.bytes().size(), copy.bytes().begin());
    }
    return Tensor(type, shape, copy.data());
  });
}

std::span<const std::byte> Tensor::bytes() const {
  return {static_cast<const std::byte*>(data_.get()),
          size_ * at_boundary([&] { return size_of(to_internal(type_)); })};
}

void Tensor::require_type(DataType type) const {
  if (type == type_) return;
  throw Error(
      fmt::format("the tensor holds {}, not {}", name_of(to_internal(type_)), name_of(to_internal(type))));
}

Tensors read_tensors(const std::filesystem::path& path) {
  return at_boundary([&] { return to_public(read_weights(path)); });
}

void write_tensors(const std::filesystem::path& file, const Tensors& tensors) {
  at_boundary([&] { write_weights(file, to_internal(tensors)); });
}

}  // namespace sluice::v1
