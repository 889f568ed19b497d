#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace sluice {

// A value in a JSON file. Its accessors throw errors that say where it is, such as "nodes[3].inputs".
class JsonValue {
 public:
  // Refuses text over 64 MiB or 32 levels.
  static JsonValue parse(std::string_view text);

  const nlohmann::json& raw() const { return *value_; }
  bool is_null() const;
  bool is_list() const;
  const std::string& text() const;
  std::size_t as_size() const;  // a whole one, from 0 to 2^62
  std::int64_t as_int() const;
  double as_double() const;  // any number from 0 to 1e30
  bool as_bool() const;
  bool as_bool_or_bit() const;  // true, false, 1 or 0
  std::vector<JsonValue> items() const;
  std::vector<std::string> keys() const;

  // `find` gives nothing for a key that is missing or null.
  std::optional<JsonValue> find(const std::string& key) const;
  JsonValue at(const std::string& key) const;

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{} {}", path_.empty() ? "the top level" : path_, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  JsonValue(std::shared_ptr<const nlohmann::json> value, std::string path)
      : value_(std::move(value)), path_(std::move(path)) {}

  std::shared_ptr<const nlohmann::json> value_;  // keeps the whole document alive
  std::string path_;
};

}  // namespace sluice
