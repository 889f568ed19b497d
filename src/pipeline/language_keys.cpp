#include "pipeline/language_keys.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

namespace sluice {

Language read_language(const YamlValue& value) {
  value.expect_keys({"attention", "batches", "context", "vocabulary", "end_tokens", "cache_tokens", "files"});
  Language language{.context = value.at("context").count(2), .vocabulary = value.at("vocabulary").count(1)};
  language.attention = value.at("attention").parsed([](std::string_view name) {
    const auto* const found = std::ranges::find(kAttentionNames, name);
    if (found == kAttentionNames.end())
      fail("{} is no kind of attention; write group-query or concatenated", quote(name));
    return static_cast<Language::Attention>(found - kAttentionNames.begin());
  });
  if (const YamlValue* batches = value.find("batches")) language.batches = batches->truth();
  if (const YamlValue* tokens = value.find("cache_tokens")) language.cache_tokens = tokens->count(1);
  if (const YamlValue* tokens = value.find("end_tokens")) {
    for (const YamlValue& token : tokens->items())
      language.end_tokens.push_back(static_cast<std::int64_t>(token.count(0)));
  }
  return language;
}

void emit_language(YAML::Emitter& out, const Language& language) {
  out << YAML::BeginMap << "attention"
      << std::string(kAttentionNames.at(static_cast<std::size_t>(language.attention)));
  if (!language.batches) out << "batches" << false;
  out << "context" << language.context << "vocabulary" << language.vocabulary;
  out << "end_tokens" << YAML::Flow << language.end_tokens;
  if (language.cache_tokens) out << "cache_tokens" << *language.cache_tokens;
  out << "files" << YAML::Flow << YAML::BeginSeq;
  for (const auto& [name, contents] : language.text_files) out << name;
  out << YAML::EndSeq << YAML::EndMap;
}

}  // namespace sluice
