#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
namespace sluice::v1 {

enum class ErrorCode : std::uint8_t {
  kInvalid,      // the caller's fault: a request, a file or an option is wrong
  kTooLarge,     // the request needs more memory than there is
  kUnavailable,  // a host or a process is down or full; the same request may succeed later
  kDeadline,
  kCancelled,
  kInternal,  // a stage failed through no fault of the request's
};

// Every failure. Its message names the file, stage or tensor, and is fit to show to a user.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ErrorCode code = ErrorCode::kInvalid)
      : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

enum class DataType : std::uint8_t {
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kString,  // each element is a std::string
  kOther,   // of a sequence or map in a signature; no tensor has it
};

template <typename Element>
constexpr DataType data_type_of() {
  if constexpr (std::is_same_v<Element, bool>) {
    return DataType::kBool;
  } else if constexpr (std::is_integral_v<Element>) {
    constexpr int kFirst = static_cast<int>(std::is_signed_v<Element> ? DataType::kInt8 : DataType::kUint8);
    return static_cast<DataType>(kFirst + std::countr_zero(sizeof(Element)));
  } else if constexpr (std::is_same_v<Element, std::string>) {
    return DataType::kString;
  } else {
    static_assert(std::is_same_v<Element, float> || std::is_same_v<Element, double>, "use Tensor::bytes");
    return std::is_same_v<Element, float> ? DataType::kFloat32 : DataType::kFloat64;
  }
}

using Shape = std::vector<std::int64_t>;

// A dense row-major array that never changes. Copies share the elements, and any thread may read them.
class Tensor {
 public:
  Tensor() = default;  // no floats

  // Copies the values.
  template <typename Element>
  Tensor(const Shape& shape, const std::vector<Element>& values)
      : Tensor(copy_of(data_type_of<Element>(), shape, values.data(), values.size())) {}

  // Copies `count` elements, which must be as many as the shape has.
  static Tensor copy_of(DataType type, const Shape& shape, const void* elements, std::size_t count);

  // Shares the elements, which must not change while anything holds them. A TVM stage copies them unless they
  // are aligned to 128 bytes.
  Tensor(DataType type, Shape shape, std::shared_ptr<const void> elements);

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  const std::shared_ptr<const void>& data() const { return data_; }

  // Throws if the elements are of another type.
  template <typename Element>
  std::span<const Element> values() const {
    require_type(data_type_of<Element>());
    return {static_cast<const Element*>(data_.get()), size_};
  }

  // Of any type but strings.
  std::span<const std::byte> bytes() const;

 private:
  void require_type(DataType type) const;

  DataType type_ = DataType::kFloat32;
  Shape shape_{0};
  std::size_t size_ = 0;
  std::shared_ptr<const void> data_;
};

using Tensors = std::map<std::string, Tensor>;

// Reads a .npz file, a TVM params file, or the weights of a TVM module.
Tensors read_tensors(const std::filesystem::path& path);

// Writes .npz if the file is named so, and otherwise TVM params.
void write_tensors(const std::filesystem::path& file, const Tensors& tensors);

}  // namespace sluice::v1
#pragma GCC visibility pop
