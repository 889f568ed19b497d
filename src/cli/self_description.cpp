#include "cli/self_description.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

namespace sluice::cli {
namespace {

constexpr std::string_view kManualPage =
#include "cli/sluice.1.inc"
    ;
constexpr std::string_view kCompletionScript =
#include "cli/completion.bash.inc"
    ;

std::string as_roff(std::string_view text) {
  std::string escaped = "\\&";  // so that no line starts with a dot
  for (const char letter : text) {
    if (letter == '-' || letter == '\\') escaped += '\\';
    escaped += letter == '\n' ? ' ' : letter;
  }
  return escaped;
}

std::vector<const CLI::App*> commands_of(const CLI::App& program) {
  return program.get_subcommands([](const CLI::App*) { return true; });
}

std::vector<std::string> flags_of(const CLI::App& command) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

}  // namespace

std::string manual_page(const CLI::App& program) {
  std::string commands;
  for (const CLI::App* command : commands_of(program)) {
    commands += fmt::format(".SS sluice {}\n{}.\n.br\n{}\n", command->get_name(),
                            as_roff(command->get_description()), as_roff(command->get_footer()));
    for (const CLI::Option* option : command->get_options()) {
      commands +=
          fmt::format(".TP\n\\fB{}\\fR {}\n{}\n", as_roff(option->get_name(option->get_positional(), true)),
                      as_roff(option->get_option_text()), as_roff(option->get_description()));
    }
  }
  return fmt::format(fmt::runtime(kManualPage), fmt::arg("version", SLUICE_VERSION),
                     fmt::arg("description", as_roff(program.get_description())),
                     fmt::arg("footer", as_roff(program.get_footer())), fmt::arg("commands", commands));
}

std::string bash_completion(const CLI::App& program) {
  std::string cases;
  std::vector<std::string> names = flags_of(program);
  for (const CLI::App* command : commands_of(program)) {
    cases += fmt::format("      {}) words='{}' ;;\n", names.emplace_back(command->get_name()),
                         fmt::join(flags_of(*command), " "));
  }
  return fmt::format(fmt::runtime(kCompletionScript),
                     fmt::arg("first_words", fmt::to_string(fmt::join(names, " "))),
                     fmt::arg("cases", cases));
}

}  // namespace sluice::cli
