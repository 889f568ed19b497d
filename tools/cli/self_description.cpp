#include "tools/cli/self_description.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

namespace sluice::cli {
namespace {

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
  std::string page = fmt::format(
      ".TH SLUICE 1 \"\" \"Sluice {}\"\n.SH NAME\nsluice \\- pipeline-parallel inference daemon\n"
      ".SH SYNOPSIS\n.B sluice\n.I COMMAND\n.RI [ OPTIONS ]\n.SH DESCRIPTION\n{}\n.PP\n{}\n.SH COMMANDS\n",
      SLUICE_VERSION, as_roff(program.get_description()), as_roff(program.get_footer()));
  for (const CLI::App* command : commands_of(program)) {
    page += fmt::format(".SS sluice {}\n{}.\n.br\n{}\n", command->get_name(),
                        as_roff(command->get_description()), as_roff(command->get_footer()));
    for (const CLI::Option* option : command->get_options()) {
      page +=
          fmt::format(".TP\n\\fB{}\\fR {}\n{}\n", as_roff(option->get_name(option->get_positional(), true)),
                      as_roff(option->get_option_text()), as_roff(option->get_description()));
    }
  }
  return page +
         ".SH SIGNALS\nSIGHUP makes the daemon read its file again. SIGTERM and SIGINT stop it once its "
         "requests are answered.\n"
         ".SH FILES\n.TP\n/etc/sluice/sluice.yaml\nThe daemon file of sluice.service.\n"
         ".TP\n/usr/share/doc/sluice\nThe manual.\n";
}

std::string bash_completion(const CLI::App& program) {
  std::string cases;
  std::vector<std::string> names = flags_of(program);
  for (const CLI::App* command : commands_of(program)) {
    cases += fmt::format("      {}) words='{}' ;;\n", names.emplace_back(command->get_name()),
                         fmt::join(flags_of(*command), " "));
  }
  return fmt::format(R"sh(_sluice() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if [ "$COMP_CWORD" -eq 1 ]; then
    words='{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _sluice sluice
)sh",
                     fmt::join(names, " "), cases);
}

}  // namespace sluice::cli
