#pragma once

#include <boost/pfr/core.hpp>
#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/chrono.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <filesystem>
#include <sstream>

#include "platform/device.h"
#include "tensor/raw_tensor.h"

// Plain data as bytes, for another process of the same build. A struct needs no code of its own, so none of
// its fields can be forgotten. The bytes are no format: nothing may store them.
namespace cereal {

template <typename Archive>
inline constexpr bool kLoads = Archive::is_loading::value;

// A damaged worker's message must not make the daemon allocate more than a multiple of its size.
inline thread_local std::size_t size_of_message = 0;

template <typename Size>
void epilogue(BinaryInputArchive& /*archive*/, const SizeTag<Size>& tag) {
  if (tag.size > size_of_message) throw Exception("a list is longer than its message");
}

template <typename Archive, typename Struct>
  requires(std::is_class_v<Struct> && std::is_aggregate_v<Struct> && !std::ranges::range<Struct>)
void serialize(Archive& archive, Struct& value) {
  boost::pfr::for_each_field(value, [&](auto& field) { archive(field); });
}

template <typename Archive, std::same_as<std::filesystem::path> Path>
void serialize(Archive& archive, Path& path) {
  std::string text = path;
  archive(text);
  if constexpr (kLoads<Archive>) path = text;
}

template <typename Archive, std::same_as<sluice::Shape> Shape>
void serialize(Archive& archive, Shape& shape) {
  auto rank = static_cast<std::uint16_t>(shape.size());
  archive(rank);
  if constexpr (kLoads<Archive>) shape.resize(rank);
  archive(binary_data(shape.data(), rank * sizeof(std::int64_t)));
}

template <typename Archive>
void load(Archive& archive, std::optional<sluice::Error>& error) {
  std::optional<std::string> message;
  sluice::ErrorCode code{};
  archive(message, code);
  if (message) error.emplace(code, *message);
}

template <typename Archive>
void save(Archive& archive, const std::optional<sluice::Error>& error) {
  archive(error ? std::optional<std::string>(error->what()) : std::nullopt,
          error ? error->code() : sluice::ErrorCode());
}

}  // namespace cereal

namespace sluice {

template <typename Archive>
void serialize(Archive& archive, Device& device) {
  std::string name = device.name();
  archive(name);
  if constexpr (cereal::kLoads<Archive>) device = Device::parse(name);
}

// For a sample. A request's tensors go through shared memory.
template <typename Archive>
void serialize(Archive& archive, Tensor& tensor) {
  DataType type = tensor.type();
  Shape shape = tensor.shape();
  Tensor raw = as_binary(tensor);
  std::size_t size = raw.byte_count();
  archive(type, shape, size);
  if constexpr (cereal::kLoads<Archive>)
    raw = Tensor::allocate(DataType::kUint8, {static_cast<std::int64_t>(size)});
  archive(cereal::binary_data(raw.data().get(), size));
  if constexpr (cereal::kLoads<Archive>) tensor = from_binary(type, shape, raw.data(), size);
}

template <typename... Values>
std::string encode(const Values&... values) {
  std::ostringstream bytes;
  cereal::BinaryOutputArchive archive(bytes);
  archive(values...);
  return std::move(bytes).str();
}

template <typename Value>
Value decode(std::string bytes) {
  cereal::size_of_message = bytes.size();
  std::istringstream stream(std::move(bytes));
  cereal::BinaryInputArchive archive(stream);
  Value value{};
  archive(value);
  return value;
}

}  // namespace sluice
