#include "base/json_value.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace sluice {
namespace {

constexpr std::size_t kMostJsonBytes = std::size_t{64} << 20U;
constexpr int kMostJsonLevels = 32;

// Runs before the parser, which would spend a hundred bytes on each level.
void limit_nesting(std::string_view text) {
  int level = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') in_string = !in_string;
    if (letter == '\\') ++i;
    if (in_string) continue;
    if (letter == ']' || letter == '}') --level;
    if ((letter == '[' || letter == '{') && ++level > kMostJsonLevels) {
      fail("it nests deeper than the limit of {} levels", kMostJsonLevels);
    }
  }
}

}  // namespace

JsonValue JsonValue::parse(std::string_view text) {
  if (text.size() > kMostJsonBytes) fail("it is larger than the limit of {}", format_bytes(kMostJsonBytes));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) fail("it is UTF-16; save it as UTF-8");
  limit_nesting(text);
  try {
    return {std::make_shared<const nlohmann::json>(nlohmann::json::parse(text)), ""};
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not JSON, or is truncated: {}", printable(message.substr(message.find("] ") + 2, 200)));
  }
}

bool JsonValue::is_null() const {
  return value_->is_null();
}

bool JsonValue::is_list() const {
  return value_->is_array();
}

const std::string& JsonValue::text() const {
  if (!value_->is_string()) refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

std::size_t JsonValue::as_size() const {
  if (!value_->is_number_unsigned() || value_->get<std::size_t>() > std::size_t{1} << 62U) {
    refuse("must be a whole number, and not negative");
  }
  return value_->get<std::size_t>();
}

std::int64_t JsonValue::as_int() const {
  if (!value_->is_number_integer()) refuse("must be a whole number");
  return value_->is_number_unsigned() ? static_cast<std::int64_t>(as_size()) : value_->get<std::int64_t>();
}

double JsonValue::as_double() const {
  if (!value_->is_number() || value_->get<double>() < 0 || value_->get<double>() > 1e30) {
    refuse("must be a number from 0 to 1e30");
  }
  return value_->get<double>();
}

bool JsonValue::as_bool_or_bit() const {
  return value_->is_number_unsigned() && as_size() <= 1 ? as_size() == 1 : as_bool();
}

bool JsonValue::as_bool() const {
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

std::vector<std::string> JsonValue::keys() const {
  if (!value_->is_object()) refuse("must be an object");
  std::vector<std::string> keys;
  for (const auto& member : value_->items()) keys.push_back(member.key());
  return keys;
}

std::vector<JsonValue> JsonValue::items() const {
  if (!is_list()) refuse("must be a list");
  std::vector<JsonValue> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_) {
    items.push_back({{value_, &item}, fmt::format("{}[{}]", path_, items.size())});
  }
  return items;
}

std::optional<JsonValue> JsonValue::find(const std::string& key) const {
  if (!value_->is_object()) refuse("must be an object");
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return JsonValue({value_, &*found}, path_.empty() ? key : path_ + "." + key);
}

JsonValue JsonValue::at(const std::string& key) const {
  if (auto found = find(key)) return std::move(*found);
  refuse("lacks the key `{}`", key);
}

}  // namespace sluice
