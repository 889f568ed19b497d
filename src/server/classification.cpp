#include "server/classification.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sluice {
namespace {

template <typename Element>
void classify_row(std::span<const Element> scores, std::span<const std::string> labels,
                  std::span<std::string> classes) {
  const auto rank = [&](std::size_t index) {  // NaN would break the ordering, so it comes last
    const double score = to_double(scores[index]);
    return std::tuple(std::isnan(score), std::isnan(score) ? 0 : -score, index);
  };
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + std::ssize(classes), {}, rank);
  for (std::size_t i = 0; i < classes.size(); ++i) {
    if constexpr (std::is_integral_v<Element>) {
      classes[i] = fmt::format("{}:{}", +scores[order[i]], order[i]);
    } else {
      classes[i] = fmt::format("{:f}:{}", to_double(scores[order[i]]), order[i]);
    }
    if (order[i] < labels.size() && !labels[order[i]].empty()) classes[i] += ":" + labels[order[i]];
  }
}

bool has_rows(const Tensor& scores, std::optional<bool> batch_axis) {
  const Shape& shape = scores.shape();
  return !shape.empty() && batch_axis.value_or(shape.size() > 1 && shape.front() != 1);
}

}  // namespace

std::size_t Classifier::memory_for(const Tensor& scores) const {
  constexpr std::size_t kForAClass = 96;  // its string, and that string in the reply
  const std::size_t rows =
      has_rows(scores, batch_axis) ? std::max<std::size_t>(1, scores.shape().front()) : 1;
  const std::size_t width = scores.size() / rows;
  std::size_t longest = 0;
  for (const std::string& label : labels) longest = std::max(longest, label.size());
  return (width * sizeof(std::size_t)) + (rows * std::min(count, width) * (kForAClass + (2 * longest)));
}

Tensor Classifier::classify(const Tensor& scores) const {
  Shape shape;
  if (has_rows(scores, batch_axis)) shape.push_back(scores.shape().front());
  const std::size_t width = element_count({scores.shape().begin() + std::ssize(shape), scores.shape().end()});
  const std::size_t kept = std::min(count, width);
  shape.push_back(static_cast<std::int64_t>(kept));
  Tensor classes = Tensor::allocate(DataType::kBytes, shape);
  with_element_type(scores.type(), [&]<typename Element>() {
    for (std::size_t row = 0; row * width < scores.size(); ++row) {
      classify_row<Element>(scores.elements<Element>().subspan(row * width, width), labels,
                            classes.elements<std::string>().subspan(row * kept, kept));
    }
  });
  return classes;
}

}  // namespace sluice
