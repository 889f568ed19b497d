#pragma once

#include <random>
#include <string>

namespace sluice::test {

// `text` with a few bytes changed, repeated or lost.
inline std::string mutate(std::string text, std::mt19937& random) {
  constexpr std::string_view kTelling = "{}[](),:\"'\\-0919eE.n \xff";
  for (std::size_t edits = 1 + (random() % 3); edits > 0 && !text.empty(); --edits) {
    const std::size_t at = random() % text.size();
    switch (random() % 5) {
      case 0: text.erase(at, 1 + (random() % 8)); break;
      case 1: text.insert(at, text.substr(random() % text.size(), random() % 24)); break;
      case 2: text.resize(random() % 4 == 0 ? at : text.size()); break;
      default: text[at] = kTelling[random() % kTelling.size()];
    }
  }
  return text;
}

}  // namespace sluice::test
