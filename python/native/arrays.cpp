#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <mutex>

namespace sluice::binding {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;
using Numbers = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

constexpr nb::dlpack::dtype dtype_of(Code code, std::uint8_t bits) {
  return {static_cast<std::uint8_t>(code), bits, 1};
}

// In the order of DataType.
constexpr std::array kDtypes{dtype_of(Code::Bool, 8),   dtype_of(Code::UInt, 8),    dtype_of(Code::UInt, 16),
                             dtype_of(Code::UInt, 32),  dtype_of(Code::UInt, 64),   dtype_of(Code::Int, 8),
                             dtype_of(Code::Int, 16),   dtype_of(Code::Int, 32),    dtype_of(Code::Int, 64),
                             dtype_of(Code::Float, 16), dtype_of(Code::Bfloat, 16), dtype_of(Code::Float, 32),
                             dtype_of(Code::Float, 64)};

// A stage's thread must never wait for the GIL, so it leaves its arrays here.
struct Dropped {
  std::mutex mutex;
  std::vector<std::unique_ptr<const Numbers>> arrays;
};

Dropped& dropped() {
  static auto* const list = new Dropped;  // it may outlive the interpreter
  return *list;
}

struct DropArray {
  const Numbers* array;

  void operator()(const void* /*elements*/) const {
    const std::scoped_lock lock(dropped().mutex);
    dropped().arrays.emplace_back(array);
  }
};

Tensor share(const std::string& name, nb::handle value) {
  Numbers array;
  const bool is_known = nb::try_cast(value, array, false);
  const auto* dtype = is_known ? std::ranges::find(kDtypes, array.dtype()) : kDtypes.end();
  if (!is_known && nb::cast<std::string>(value.attr("dtype").attr("name")) == "bfloat16") {
    array = nb::cast<Numbers>(value.attr("view")("uint16"));
    dtype = &kDtypes.at(static_cast<std::size_t>(DataType::kBfloat16));
  }
  if (dtype == kDtypes.end())
    throw Error("tensor '" + name + "' has the dtype " +
                nb::cast<std::string>(value.attr("dtype").attr("name")) + ", which no model takes");
  return {static_cast<DataType>(dtype - kDtypes.begin()),
          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          std::shared_ptr<const void>(array.data(), DropArray{new Numbers(array)})};
}

Tensor copy_strings(nb::handle value) {
  const auto [shape, items] = nb::cast<std::pair<Shape, std::vector<nb::bytes>>>(value);
  const auto strings = std::make_shared<std::vector<std::string>>();
  for (const nb::bytes& item : items) strings->emplace_back(item.c_str(), item.size());
  return {DataType::kString, shape, {strings, strings->data()}};
}

nb::object strings_of(const Tensor& tensor) {
  nb::list items;
  for (const std::string& text : tensor.values<std::string>())
    items.append(nb::bytes(text.data(), text.size()));
  return nb::make_tuple(tensor.shape(), items);
}

// Its owner may write to an array, so it must be no weight, no input and no other output.
nb::object array_of(Tensor tensor) {
  if (tensor.data().use_count() != 1 || std::get_deleter<DropArray>(tensor.data()) != nullptr)
    tensor = Tensor::copy_of(tensor.type(), tensor.shape(), tensor.data().get(), tensor.size());
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const bool is_bfloat16 = tensor.type() == DataType::kBfloat16;  // which NumPy itself lacks
  const DataType type = is_bfloat16 ? DataType::kUint16 : tensor.type();
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): nothing else holds the elements.
  void* const elements = const_cast<void*>(tensor.data().get());
  const nb::capsule owner(new Tensor(std::move(tensor)),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const nb::object array = nb::ndarray<nb::numpy>(elements, shape.size(), shape.data(), owner, nullptr,
                                                  kDtypes.at(static_cast<std::size_t>(type)))
                               .cast();
  return is_bfloat16 ? array.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16")) : array;
}

}  // namespace

Tensors to_tensors(const nb::dict& arrays) {
  Tensors tensors;
  for (const auto [key, value] : arrays) {
    const auto name = nb::cast<std::string>(key);
    tensors.emplace(name, nb::isinstance<nb::tuple>(value) ? copy_strings(value) : share(name, value));
  }
  return tensors;
}

nb::dict to_arrays(Tensors tensors) {
  nb::dict arrays;
  for (auto& [name, tensor] : tensors)
    arrays[nb::cast(name)] =
        tensor.type() == DataType::kString ? strings_of(tensor) : array_of(std::move(tensor));
  return arrays;
}

void release_dropped_arrays() {
  std::vector<std::unique_ptr<const Numbers>> arrays;
  const std::scoped_lock lock(dropped().mutex);
  arrays.swap(dropped().arrays);
}

}  // namespace sluice::binding
