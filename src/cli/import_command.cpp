#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "triton/import.h"

namespace sluice::cli {

void import_command(const Arguments& arguments) {
  const std::vector<triton::ImportedModel> models =
      triton::import_repository(arguments.source, arguments.output);
  const std::string file = std::filesystem::path(arguments.output) / "sluice.yaml";
  const bool wrote = std::ranges::any_of(models, [](const auto& model) { return model.refusal.empty(); });
  Json json{{"file", wrote ? Json(file) : Json()}, {"models", Json::array()}, {"left_out", Json::array()}};
  std::string text;
  for (const auto& [name, versions, refusal, dropped] : models) {
    if (!refusal.empty()) {
      json["left_out"].push_back({{"name", name}, {"reason", refusal}});
      text += fmt::format("{}: LEFT OUT: {}\n", printable(name), printable(refusal));
      continue;
    }
    json["models"].push_back({{"name", name}, {"versions", versions}, {"not_carried_over", dropped}});
    text +=
        fmt::format("{}: version{} {}\n", name, versions.size() > 1 ? "s" : "", fmt::join(versions, ", "));
    for (const std::string& setting : dropped) text += fmt::format("  not carried over: {}\n", setting);
  }
  if (arguments.json) {
    print_json(json);
  } else {
    fmt::print("{}", text);
    if (wrote) fmt::println("\nwrote {}; serve it with `sluice serve --config`", printable(file));
  }
  if (!wrote) fail("no model of {} can be imported", arguments.source);
}

}  // namespace sluice::cli
