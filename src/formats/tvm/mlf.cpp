#include "formats/tvm/mlf.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "formats/tvm/aot_entry.h"
#include "formats/tvm/library_file.h"
#include "formats/tvm/link.h"

namespace sluice::tvm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMlfMetadata = "metadata.json";

bool has_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Empty if the archive has none of these.
fs::path first_member(const Members& members, std::initializer_list<std::string> names) {
  for (const std::string& name : names) {
    if (const auto found = members.find(name); found != members.end()) return found->second;
  }
  return {};
}

std::string member_text(const fs::path& file) {
  std::string text = file.empty() ? "" : decode_text(MappedFile(file).text());
  std::erase(text, '\r');
  return text;
}

// The files NAME_lib0.c and so on, which old archives name without the model.
std::vector<fs::path> kernels_of(const Members& members, const std::string& model) {
  std::vector<fs::path> parts;
  for (const auto& [name, file] : members) {
    if (name.parent_path() != "codegen/host/src" && name.parent_path() != "codegen/host/lib") continue;
    const std::string stem = name.stem();
    std::string_view rest = stem;
    take_prefix(rest, model + "_");
    if (!take_prefix(rest, "lib") || !parse_number<unsigned>(rest)) continue;
    if (extension_of(name) == ".o" || !has_text(MappedFile(file).text(), "runtime/metadata_types.h>"))
      parts.push_back(file);
  }
  if (parts.empty()) fail("it has no kernels of {} in codegen/host; export it again", quote(model));
  return parts;
}

// C for a microcontroller may well be portable, so only a failure to link refuses it.
fs::path link_for_this_host(const std::vector<fs::path>& parts, const MlfModule& module,
                            const fs::path& folder) {
  try {
    return link_library(parts, folder, CFiles::kAsC);
  } catch (const Error& error) {
    const bool names_a_processor =
        std::ranges::any_of(std::array{"arm_cpu", "cortex", "riscv", "xtensa", "cmsis", "ethos"},
                            [&](const char* word) { return has_text(module.target, word); });
    if (!names_a_processor || has_text(error.what(), "needs a compiler")) throw;
    fail(
        "it was built for a microcontroller's own processor, {}; build it again for the target `c`, or for "
        "`llvm` without -mtriple and -mcpu ({})",
        quote(module.target), error.what());
  }
}

// LLVM's code for the C runtime takes its workspace as an argument, and has no function that supplies it.
void require_own_workspace(const std::vector<fs::path>& parts, const std::string& model) {
  const auto mentions = [&](const std::string& name) {
    return std::ranges::any_of(parts,
                               [&](const fs::path& part) { return has_text(MappedFile(part).text(), name); });
  };
  if (!mentions(fmt::format("tvmgen_{}_run", model)) && mentions("_workspace_0_var"))
    fail(R"(its entry point takes workspace pools; build it for the target `c`, or with Runtime("cpp"))");
}

StageFiles build_aot(const Members& members, const MlfModule& module, const ArchiveOptions& options,
                     const fs::path& folder) {
  const std::string header_name = fmt::format("tvmgen_{}.h", lower_case(module.name));
  const std::string header = member_text(first_member(members, {"codegen/host/include/" + header_name}));
  if (!header.empty() && module.name != lower_case(module.name))
    fail(
        "TVM's header does not fit its code for a name with capitals; build it with a `mod_name` in lower "
        "case");
  const AotInterface interface = describe_aot(
      module, header, member_text(first_member(members, {"src/" + module.name + ".relay", "src/relay.txt"})));
  write_file(folder / "graph.json",
             format_graph(aot_graph(interface, std::string(kAotEntry), options.shapes)));
  write_file(folder / header_name, header);
  std::vector<fs::path> parts = kernels_of(members, module.name);
  require_own_workspace(parts, module.name);
  for (fs::path& part : parts) {
    if (const auto changed = with_workspace_cleaner(MappedFile(part).text()))
      write_file(part = folder / part.filename(), *changed);
  }
  write_file(parts.emplace_back(folder / "entry.c"),
             aot_entry_source(module.name, interface, !header.empty()));
  return {link_for_this_host(parts, module, folder), folder / "graph.json"};
}

}  // namespace

bool is_mlf_folder(const fs::path& folder) {
  return fs::is_regular_file(folder / kMlfMetadata) && fs::is_directory(folder / "codegen/host");
}

Members take_mlf_folder(const fs::path& folder, Snapshot& snapshot) {
  Members members{{kMlfMetadata, snapshot.take(folder / kMlfMetadata).path}};
  for (const char* part : {"codegen", "executor-config", "parameters", "src"}) {
    if (!fs::is_directory(folder / part)) continue;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder / part)) {
      if (entry.is_regular_file())
        members[entry.path().lexically_relative(folder)] = snapshot.take(entry).path;
    }
  }
  return members;
}

std::optional<Members> as_mlf(const Members& members) {
  for (const auto& [metadata, unused] : members) {
    if (metadata.filename() != kMlfMetadata) continue;
    Members inside;
    for (const auto& [name, file] : members) inside[name.lexically_relative(metadata.parent_path())] = file;
    const auto is_code = [](const auto& member) {
      return member.first.native().starts_with("codegen/host/");
    };
    if (std::ranges::any_of(inside, is_code)) return inside;
  }
  return std::nullopt;
}

StageFiles build_mlf(const Members& members, const ArchiveOptions& options, const fs::path& folder) {
  const MlfModule module = with_context(kMlfMetadata, [&] {
    return parse_mlf_metadata(MappedFile(members.at(kMlfMetadata)).text(), options.module);
  });
  if (module.is_aot) return build_aot(members, module, options, folder);
  const std::string graph = fmt::format("executor-config/graph/{}.graph", module.name);
  StageFiles files{.json = first_member(members, {graph, "executor-config/graph/graph.json"}),
                   .params = first_member(members, {"parameters/" + module.name + ".params"})};
  if (files.json.empty()) fail("it lacks its graph, {}; export it again", graph);
  files.lib = link_for_this_host(kernels_of(members, module.name), module, folder);
  return files;
}

}  // namespace sluice::tvm
