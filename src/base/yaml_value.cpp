#include "base/yaml_value.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/environment.h"
#include "base/files.h"
#include "base/json.h"
#include "base/text.h"

namespace sluice {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{16} << 20U;
constexpr std::size_t kMaxNodes = 500'000;
constexpr int kMaxDepth = 32;

// The parser knows LF and CRLF, but not the lone CR that YAML also allows.
std::string with_line_feeds(std::string_view text) {
  std::string converted(text);
  if (text.find('\n') == std::string_view::npos) std::ranges::replace(converted, '\r', '\n');
  return converted;
}

// What editors and web pages slip into a file, and the parser's message does not name.
std::string_view likely_cause(std::string_view text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (has("\n\t")) return "; indent with spaces, not tabs";
  if (has("\xc2\xa0")) return "; the file has non-breaking spaces, so retype its spaces";
  return has("```") ? "; remove the ``` lines" : "";
}

// Truth values are those that Python's YAML reader knows.
Json plain_value(const std::string& text, const Location& where) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  if (word.ends_with(".inf") || word == ".nan") {
    if (word.size() <= std::string_view("-.inf").size())
      fail_at(where, "{} is not a finite number; put it in quotes", text);
  }
  std::string digits = word.starts_with('+') ? word.substr(1) : word;
  if (!digits.starts_with('_')) std::erase(digits, '_');
  if (const auto whole = parse_number<std::int64_t>(digits)) return *whole;
  if (const auto whole = parse_number<std::uint64_t>(digits)) return *whole;
  if (const auto real = parse_number<double>(digits); real && std::isfinite(*real)) return *real;
  return text;
}

}  // namespace

class YamlValue::Builder {
 public:
  explicit Builder(std::string file) : file_(std::move(file)) {}

  YamlValue build(const YAML::Node& node, const std::string& name, int line, int depth) {
    YamlValue value;
    value.name_ = name;
    value.where_ = {.file = file_, .line = line};
    bytes_ += name.size() + node.Scalar().size();
    if (depth > kMaxDepth) fail_at(value.where_, "nested more than {} levels deep", kMaxDepth);
    if (++nodes_ > kMaxNodes || bytes_ > kMaxBytes) {
      fail_at(value.where_, "expands to more than {} values or {}", kMaxNodes, format_bytes(kMaxBytes));
    }
    if (node.IsScalar()) {
      value.kind_ = Kind::kText;
      value.text_ = node.Scalar();
      value.is_plain_ = node.Tag() == "?";
    } else if (node.IsSequence()) {
      value.kind_ = Kind::kList;
      for (const YAML::Node& item : node) {
        value.children_.push_back(build(item, name, item.Mark().line + 1, depth + 1));
      }
    } else if (node.IsMap()) {
      value.kind_ = Kind::kMap;
      for (const auto& entry : node) {
        const int key_line = entry.first.Mark().line + 1;
        if (!entry.first.IsScalar()) fail_at({file_, key_line}, "a key must be plain text; put it in quotes");
        value.children_.push_back(build(entry.second, entry.first.Scalar(), key_line, depth + 1));
      }
      apply_merge_keys(value);
    }
    return value;
  }

 private:
  // `<<: *other` gives a mapping the other's entries, unless it has their keys itself.
  static void apply_merge_keys(YamlValue& mapping) {
    std::vector<YamlValue>& entries = mapping.children_;
    const auto merges =
        std::ranges::stable_partition(entries, [](const YamlValue& each) { return each.name_ != "<<"; });
    if (merges.empty()) return;
    const std::vector<YamlValue> merged(merges.begin(), merges.end());
    entries.erase(merges.begin(), merges.end());
    std::set<std::string> keys;
    for (const YamlValue& entry : entries) keys.insert(entry.name_);
    for (const YamlValue& merge : merged) {
      for (const YamlValue& other : merge.items()) {
        std::ranges::copy_if(other.entries(), std::back_inserter(entries),
                             [&](const YamlValue& entry) { return keys.insert(entry.name_).second; });
      }
    }
  }

  std::string file_;
  std::size_t nodes_ = 0;
  std::size_t bytes_ = 0;
};

YamlValue YamlValue::load(const std::filesystem::path& file, Snapshot* snapshot) {
  const MappedFile mapped(snapshot != nullptr ? snapshot->take(file).path : file);
  return parse(mapped.text(), file);
}

YamlValue YamlValue::parse(std::string_view text, const std::filesystem::path& file) {
  if (text.size() > kMaxBytes) {
    fail("{}: larger than the limit of {}", file.string(), format_bytes(kMaxBytes));
  }
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(with_line_feeds(text));
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.empty()) fail("{}: the file is empty", file.string());
    if (documents.size() > 1) {
      fail_at({file, documents[1].Mark().line + 1}, "a second YAML document starts here; keep one");
    }
    return Builder(file).build(documents.front(), "", documents.front().Mark().line + 1, 0);
  } catch (const YAML::DeepRecursion& error) {
    fail_at({file, error.mark.line + 1}, "nested more than {} levels deep", kMaxDepth);
  } catch (const YAML::Exception& error) {
    fail_at({file, error.mark.line + 1}, "not valid YAML: {}{}", printable(error.msg), likely_cause(text));
  }
}

std::string YamlValue::label() const {
  return name_.empty() ? "the file" : quote(name_);
}

void YamlValue::set_subject(const std::string& subject) {
  where_.subject = subject;
  for (YamlValue& child : children_) child.set_subject(subject);
}

YamlValue YamlValue::about(const std::string& subject) const {
  YamlValue copy = *this;
  copy.set_subject(subject);
  return copy;
}

const std::string& YamlValue::text() const {
  if (kind_ == Kind::kNull) fail_at(where_, "{} has no value", label());
  if (kind_ != Kind::kText) fail_at(where_, "{} must be one value, not a list or mapping", label());
  return text_;
}

std::size_t YamlValue::count(std::size_t least) const {
  std::string digits(trim(text()));
  std::erase(digits, '_');  // as in 1_000
  const auto number = parse_number<std::size_t>(digits);
  if (!number || *number < least) {
    fail_at(where_, "{} must be a whole number from {} up, not {}", label(), least, quote(text_));
  }
  return *number;
}

bool YamlValue::truth() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(YAML::Node(std::string(trim(text()))), value))
    fail_at(where_, "{} must be true or false, not {}", label(), quote(text_));
  return value;
}

std::string YamlValue::json() const {
  if (kind_ == Kind::kNull) return "null";
  if (kind_ == Kind::kText) return dump(is_plain_ ? plain_value(text_, where_) : Json(text_));
  std::string inside;
  std::set<std::string_view> keys;
  for (const YamlValue& child : children_) {
    if (kind_ == Kind::kMap && !keys.insert(child.name_).second)
      fail_at(child.where_, "key {} appears twice; keep one", quote(child.name_));
    inside +=
        (inside.empty() ? "" : ", ") + (kind_ == Kind::kMap ? dump(child.name_) + ": " : "") + child.json();
  }
  return kind_ == Kind::kMap ? "{" + inside + "}" : "[" + inside + "]";
}

std::filesystem::path YamlValue::path() const {
  return path_of(text());
}

std::filesystem::path YamlValue::path_of(std::string_view written) const {
  if (!take_prefix(written, "~/")) return std::filesystem::path(where_.file).parent_path() / written;
  const std::string_view home = environment_variable("HOME");
  if (home.empty()) fail_at(where_, "{} begins with ~, but $HOME is not set; write the whole path", label());
  return std::filesystem::path(home) / written;
}

std::vector<YamlValue> YamlValue::items() const {
  return kind_ == Kind::kList ? children_ : std::vector{*this};
}

const std::vector<YamlValue>& YamlValue::entries() const {
  if (kind_ != Kind::kMap && kind_ != Kind::kNull) {
    fail_at(where_, "{} must hold `key: value` pairs", label());
  }
  return children_;
}

void YamlValue::expect_keys(const std::vector<std::string>& known) const {
  std::set<std::string> seen;
  for (const YamlValue& entry : entries()) {
    const std::string key = lower_case(entry.name_);
    if (std::ranges::find(known, key) == known.end()) {
      fail_at(entry.where_, "unknown key {}; {}", quote(entry.name_), suggest(key, known));
    }
    if (!seen.insert(key).second) fail_at(entry.where_, "key {} appears twice; keep one", quote(entry.name_));
  }
}

const YamlValue* YamlValue::find(std::string_view key) const {
  for (const YamlValue& entry : entries()) {
    if (lower_case(entry.name_) == key && entry.kind_ != Kind::kNull) return &entry;
  }
  return nullptr;
}

const YamlValue* YamlValue::find_filled(std::string_view key) const {
  for (const YamlValue& entry : entries()) {
    if (lower_case(entry.name_) == key && (entry.kind_ == Kind::kNull || entry.kind_ == Kind::kText) &&
        trim(entry.text_).empty())
      fail_at(entry.where_, "{} is empty; give it a value, or remove the key to do without it",
              entry.label());
  }
  return find(key);
}

const YamlValue& YamlValue::at(std::string_view key) const {
  const YamlValue* value = find(key);
  if (value == nullptr) fail_at(where_, "key {} is missing or empty", quote(key));
  return *value;
}

}  // namespace sluice
