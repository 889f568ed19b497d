#pragma once

#include <string>

namespace CLI {
class App;
}

// The command line, described from its own definition, so that neither text can fall behind it.
namespace sluice::cli {

std::string manual_page(const CLI::App& program);  // in roff
std::string bash_completion(const CLI::App& program);

}  // namespace sluice::cli
