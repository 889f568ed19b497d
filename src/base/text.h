#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
bool take_prefix(std::string_view& text, std::string_view prefix);  // removes it, if it is there
std::vector<std::string_view> split(std::string_view text, char separator);

// `text` on one line, with control characters as escapes, so that it cannot forge a log line.
std::string printable(std::string_view text);

// `text` with U+FFFD in place of bytes that are not UTF-8.
std::string valid_utf8(std::string_view text);

// A text file's contents as UTF-8. A byte order mark says how it is encoded, and is removed.
std::string decode_text(std::string_view bytes);

// A user's name or value for a message: printable, shortened if long, and in single quotes.
std::string quote(std::string_view text);

// What to write instead of `unknown`: "did you mean 'x'?" if one is close, or else the choices.
std::string suggest(std::string_view unknown, const std::vector<std::string>& known);

// "1 stage", "2 stages".
std::string count_of(std::size_t count, std::string_view noun);

// "512 B", "1.5 MiB".
std::string format_bytes(std::uint64_t bytes);

// The number that is all of `text`, if it is one and fits.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// The `name` members of a range.
template <typename Range>
std::vector<std::string> names_of(const Range& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

// The position of the first item whose `name` member is `name`.
template <typename Range>
std::optional<std::size_t> index_of(const Range& items, std::string_view name) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].name == name) return i;
  }
  return std::nullopt;
}

}  // namespace sluice
