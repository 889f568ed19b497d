#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace sluice {

// Passes on a growing text up to the first stop string. It holds back what may be the start of one. With
// whole characters going in, whole ones come out.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  bool empty() const { return stops_.empty(); }
  bool has_stopped() const { return has_stopped_; }

  // Returns the text that is now certain.
  std::string add(std::string_view piece) {
    held_ += piece;
    std::size_t certain = std::string::npos;
    for (const std::string& stop : stops_) certain = std::min(certain, held_.find(stop));
    has_stopped_ = certain != std::string::npos;
    if (has_stopped_) return std::exchange(held_, {}).substr(0, certain);

    const auto may_begin_one = [&](std::string_view rest) {
      return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(rest); });
    };
    for (certain = 0; certain < held_.size() && !may_begin_one(std::string_view(held_).substr(certain));)
      ++certain;
    std::string text = held_.substr(0, certain);
    held_.erase(0, certain);
    return text;
  }

  // At the end of the text.
  std::string rest() { return std::exchange(held_, {}); }

 private:
  std::vector<std::string> stops_;  // none is empty
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace sluice
