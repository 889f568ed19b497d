#include "base/yaml_writer.h"

#include <yaml-cpp/emitter.h>

#include "base/text.h"

namespace sluice {
namespace {

void emit_text(YAML::Emitter& out, const std::string& text) {
  constexpr std::array<std::string_view, 9> kOtherValues{"true", "false", "yes", "no",  "on",
                                                         "off",  "y",     "n",   "null"};
  const bool is_a_word =
      !text.empty() && (std::isalpha(static_cast<unsigned char>(text.front())) != 0 || text.front() == '/');
  if (!is_a_word || std::ranges::count(kOtherValues, lower_case(text)) > 0) out << YAML::DoubleQuoted;
  out << text;
}

}  // namespace

void emit_json(YAML::Emitter& out, const Json& json) {
  if (json.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, value] : json.items()) {
      emit_text(out, key);
      emit_json(out, value);
    }
    out << YAML::EndMap;
  } else if (json.is_array()) {
    out << YAML::Flow << YAML::BeginSeq;
    for (const Json& item : json) emit_json(out, item);
    out << YAML::EndSeq;
  } else if (json.is_string()) {
    emit_text(out, json.get<std::string>());
  } else if (json.is_null()) {
    out << YAML::Null;
  } else {
    out << dump(json);
  }
}

std::string format_yaml(const Json& json) {
  YAML::Emitter out;
  emit_json(out, json);
  return std::string(out.c_str()) + "\n";
}

}  // namespace sluice
