#include "tensor/rows.h"

#include <algorithm>
#include <numeric>

namespace sluice {
namespace {

std::size_t first_dimension_of(const Tensor& tensor) {
  return tensor.shape().empty() ? 0 : tensor.shape().front();
}

Shape with_rows(Shape shape, std::size_t rows) {
  shape.front() = static_cast<std::int64_t>(rows);
  return shape;
}

void copy_elements(const Tensor& from, std::size_t first, std::size_t count, const Tensor& to,
                   std::size_t place) {
  if (from.type() == DataType::kBytes) {
    std::ranges::copy(from.elements<std::string>().subspan(first, count),
                      to.elements<std::string>().subspan(place).begin());
  } else {
    const std::size_t size = size_of(from.type());
    std::ranges::copy(from.bytes().subspan(first * size, count * size),
                      to.bytes().subspan(place * size).begin());
  }
}

}  // namespace

std::size_t rows_of(const TensorList& inputs) {
  std::optional<std::size_t> rows;
  for (const Tensor& input : inputs) {
    if (!input.present()) continue;
    if (rows.value_or(first_dimension_of(input)) != first_dimension_of(input)) return 0;
    rows = first_dimension_of(input);
  }
  return rows.value_or(0);
}

bool joinable(const TensorList& first, const TensorList& second) {
  return std::ranges::equal(first, second, [](const Tensor& a, const Tensor& b) {
    if (!a.present() || !b.present()) return a.present() == b.present();
    return std::equal(a.shape().begin() + 1, a.shape().end(), b.shape().begin() + 1, b.shape().end());
  });
}

TensorList join_rows(std::span<const TensorList* const> requests, std::size_t least_rows, BufferPool& pool) {
  std::size_t rows = 0;
  for (const TensorList* request : requests) rows += rows_of(*request);
  TensorList joined(requests.front()->size());
  for (std::size_t i = 0; i < joined.size(); ++i) {
    const Tensor& like = (*requests.front())[i];
    if (!like.present()) continue;
    joined[i] = Tensor::allocate(like.type(), with_rows(like.shape(), std::max(rows, least_rows)), pool);
    std::size_t filled = 0;
    for (const TensorList* request : requests) {
      const Tensor& part = (*request)[i];
      copy_elements(part, 0, part.size(), joined[i], filled);
      filled += part.size();
    }
    const std::size_t row = rows > 0 ? filled / rows : 0;
    for (; row > 0 && filled < joined[i].size(); filled += row)
      copy_elements(joined[i], filled - row, row, joined[i], filled);
  }
  return joined;
}

std::optional<std::vector<TensorList>> split_rows(const TensorList& outputs,
                                                  std::span<const std::size_t> rows) {
  const std::size_t total = std::reduce(rows.begin(), rows.end());
  std::vector<TensorList> answers(rows.size());
  for (const Tensor& output : outputs) {
    if (!output.present() || first_dimension_of(output) != total) return std::nullopt;
    const std::size_t element =
        output.type() == DataType::kBytes ? sizeof(std::string) : size_of(output.type());
    auto* next = static_cast<std::byte*>(output.data().get());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::shared_ptr<void> view(output.data(), next);
      next +=
          answers[i].emplace_back(output.type(), with_rows(output.shape(), rows[i]), view).size() * element;
    }
  }
  return answers;
}

}  // namespace sluice
