#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/buffer_pool.h"
#include "tensor/data_type.h"

namespace sluice {

using Shape = boost::container::small_vector<std::int64_t, 6>;

inline constexpr std::size_t kMaxRank = 32;

// The product of the dimensions. Throws if one is negative or the tensor could not be addressed.
std::size_t element_count(const Shape& shape);
std::string format_shape(const Shape& shape);  // "[1, 3, 224, 224]"
Shape parse_shape(std::string_view text);      // "1x3x224x224"; "" is a scalar

class OpaqueValue;

namespace gpu {
class Buffer;
}

// A handle on a dense row-major array. Copies share the elements, which live until the last handle
// goes. Whoever makes a tensor fills it; once it is passed on, nobody writes to it.
class Tensor {
 public:
  Tensor() = default;  // absent, as an optional input that was left out

  // `data` points at the first element, and owns whatever keeps the elements alive.
  Tensor(DataType type, Shape shape, std::shared_ptr<void> data);
  explicit Tensor(std::shared_ptr<OpaqueValue> value);

  // Numeric elements come uninitialised from the buffer pool; BYTES elements start empty.
  static Tensor allocate(DataType type, Shape shape, BufferPool& pool = BufferPool::global());

  // Between GPU stages the elements may be on a GPU instead, or as well. No other reader gets such a tensor.
  static Tensor on_gpu(DataType type, Shape shape, std::shared_ptr<gpu::Buffer> buffer,
                       std::shared_ptr<void> host = {});
  const std::shared_ptr<gpu::Buffer>& gpu_buffer() const { return gpu_buffer_; }

  // Makes the tensor absent, at less cost than by assignment.
  void clear() {
    data_.reset();
    gpu_buffer_.reset();
    shape_.clear();
    size_ = 0;
    type_ = DataType::kFloat32;
    present_ = false;
  }

  bool present() const { return present_; }
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  const std::shared_ptr<void>& data() const { return data_; }

  // Numeric types only.
  std::size_t byte_count() const { return size_ * size_of(type_); }
  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(data_.get()), byte_count()}; }

  template <typename Element>
  std::span<Element> elements() const {
    return {static_cast<Element*>(data_.get()), size_};
  }

  const OpaqueValue& opaque() const { return *static_cast<const OpaqueValue*>(data_.get()); }

 private:
  std::shared_ptr<void> data_;
  std::shared_ptr<gpu::Buffer> gpu_buffer_;
  Shape shape_;
  std::size_t size_ = 0;
  DataType type_ = DataType::kFloat32;
  bool present_ = false;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// An engine's value that has no flat buffer. It passes between that engine's stages as it is.
class OpaqueValue {
 public:
  virtual ~OpaqueValue() = default;

  // The values directly inside: a sequence's items, a map's keys and values.
  virtual std::vector<NamedTensor> parts() const = 0;
};

// For a numeric tensor in the host's memory.
Tensor copy_of(const Tensor& tensor);

// The size of a tensor's elements, or of its strings' text. An opaque value counts as nothing.
std::uint64_t payload_bytes(const Tensor& tensor);

// The plain tensors in `value`: itself, or its parts at any depth, named "name/0/keys" and so on.
std::vector<NamedTensor> flatten(const NamedTensor& value);

}  // namespace sluice
