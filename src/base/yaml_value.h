#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/location.h"
#include "base/snapshot.h"

namespace sluice {

// A YAML node that knows where it was written. Its accessors throw errors that name the file and line.
class YamlValue {
 public:
  // Refuses files over 16 MiB, 32 levels or 500,000 nodes, counting what aliases expand to.
  static YamlValue load(const std::filesystem::path& file, Snapshot* snapshot = nullptr);

  // The same for text that is in no file. Errors name it as `file`, and its paths are relative to that.
  static YamlValue parse(std::string_view text, const std::filesystem::path& file);

  const std::string& name() const { return name_; }  // its key, in a mapping
  const Location& where() const { return where_; }

  // A copy whose errors, and those of all within it, name `subject`.
  YamlValue about(const std::string& subject) const;

  const std::string& text() const;
  std::size_t count(std::size_t least) const;
  bool truth() const;
  std::filesystem::path path() const;                             // written relative to the file, or to ~/
  std::filesystem::path path_of(std::string_view written) const;  // likewise, for a part of its text

  // All of it as JSON, in which text without quotes is a number or a truth value if it reads as one.
  std::string json() const;

  // Gives the text to `parse`, whose errors then name the line.
  template <typename Parse>
  auto parsed(const Parse& parse) const {
    const std::string& written = text();
    return with_context(where_.text(), [&] { return parse(written); });
  }

  // A list's items. A lone value counts as a list of one.
  std::vector<YamlValue> items() const;

  bool is_mapping() const { return kind_ == Kind::kMap; }

  // A mapping's values in order, duplicate keys included.
  const std::vector<YamlValue>& entries() const;

  // Throws unless this is a mapping whose keys are among `known`, each at most once.
  void expect_keys(const std::vector<std::string>& known) const;

  // Keys match in any letter case. `find` gives null for a key that is missing or has no value.
  const YamlValue* find(std::string_view key) const;
  // For a key that protects something. An empty one is an error: it may be a template's unset variable.
  const YamlValue* find_filled(std::string_view key) const;
  const YamlValue& at(std::string_view key) const;

 private:
  enum class Kind : std::uint8_t { kNull, kText, kList, kMap };
  class Builder;

  std::string label() const;
  void set_subject(const std::string& subject);

  Kind kind_ = Kind::kNull;
  bool is_plain_ = false;  // text without quotes or a tag
  std::string name_;
  std::string text_;
  std::vector<YamlValue> children_;
  Location where_;
};

}  // namespace sluice
