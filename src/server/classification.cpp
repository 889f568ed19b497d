#include "server/classification.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sluice {
namespace {

template <typename Element>
void classify_row(std::span<const Element> scores, std::span<std::string> classes) {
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
  }
}

}  // namespace

std::size_t memory_to_classify(const Tensor& scores, std::size_t count) {
  constexpr std::size_t kForAClass = 96;  // its string, and that string in the reply
  const std::size_t rows = scores.shape().size() > 1 ? std::max<std::size_t>(1, scores.shape().front()) : 1;
  const std::size_t width = scores.size() / rows;
  return (width * sizeof(std::size_t)) + (rows * std::min(count, width) * kForAClass);
}

Tensor classify(const Tensor& scores, std::size_t count, bool is_batched) {
  Shape shape;
  if (scores.shape().size() > 1 && (is_batched || scores.shape().front() != 1))
    shape.push_back(scores.shape().front());
  const std::size_t width = element_count({scores.shape().begin() + std::ssize(shape), scores.shape().end()});
  count = std::min(count, width);
  shape.push_back(static_cast<std::int64_t>(count));
  Tensor classes = Tensor::allocate(DataType::kBytes, shape);
  with_element_type(scores.type(), [&]<typename Element>() {
    for (std::size_t row = 0; row * width < scores.size(); ++row) {
      classify_row<Element>(scores.elements<Element>().subspan(row * width, width),
                            classes.elements<std::string>().subspan(row * count, count));
    }
  });
  return classes;
}

}  // namespace sluice
