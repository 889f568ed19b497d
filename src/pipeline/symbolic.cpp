#include "pipeline/symbolic.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {

std::optional<std::int64_t> Extent::constant() const {
  return symbols_.empty() ? std::optional(factor_) : std::nullopt;
}

std::size_t Extent::power_of_rows() const {
  return std::ranges::count(symbols_, 0);
}

Extent Extent::operator*(const Extent& other) const {
  constexpr std::size_t kMostSymbols = 64;
  Extent product;
  if (__builtin_mul_overflow(factor_, other.factor_, &product.factor_) ||
      symbols_.size() + other.symbols_.size() > kMostSymbols)
    fail("has a size that overflows");
  if (product.factor_ != 0)
    std::ranges::merge(symbols_, other.symbols_, std::back_inserter(product.symbols_));
  return product;
}

std::optional<Extent> Extent::divided_by(const Extent& divisor) const {
  if (divisor.factor_ <= 0 || factor_ % divisor.factor_ != 0 ||
      !std::ranges::includes(symbols_, divisor.symbols_))
    return std::nullopt;
  Extent quotient(factor_ / divisor.factor_);
  std::ranges::set_difference(symbols_, divisor.symbols_, std::back_inserter(quotient.symbols_));
  return quotient;
}

Extent Symbols::named(const std::string& name) {
  return by_name_.try_emplace(name, unknown()).first->second;
}

Extent Symbols::symbol_for(const Expression& expression) {
  const Extent& symbol = by_expression_.try_emplace(expression, unknown()).first->second;
  expressions_.try_emplace(symbol, expression);
  return symbol;
}

const Symbols::Expression* Symbols::expression_of(const Extent& symbol, char kind) const {
  const auto found = expressions_.find(symbol);
  return found != expressions_.end() && std::get<0>(found->second) == kind ? &found->second : nullptr;
}

Extent Symbols::sum(const Extent& first, const Extent& second) {
  if (first == 0 || second == 0) return first == 0 ? second : first;
  std::int64_t factor = 0;
  if (first.symbols_ == second.symbols_ && !__builtin_add_overflow(first.factor_, second.factor_, &factor))
    return Extent(1, first.symbols_) * factor;
  return symbol_for({'+', std::min(first, second), std::max(first, second)});
}

Extent Symbols::difference(const Extent& first, const Extent& second) {
  if (const Expression* terms = expression_of(first, '+')) {
    if (std::get<1>(*terms) == second) return std::get<2>(*terms);
    if (std::get<2>(*terms) == second) return std::get<1>(*terms);
  }
  return sum(first, second * -1);
}

bool Symbols::is_a_size(const Extent& extent) const {
  return extent.factor_ >= 0 && std::ranges::all_of(extent.symbols_, [&](int symbol) {
           const Expression* terms = expression_of({1, {symbol}}, '+');
           return terms == nullptr || (std::get<1>(*terms).factor_ >= 0 && std::get<2>(*terms).factor_ >= 0);
         });
}

Extent Symbols::at_most(const Extent& count, const Extent& length) {
  return count == length ? count : symbol_for({'<', count, length});
}

Extent Symbols::broadcast(const Extent& first, const Extent& second) {
  const auto covers = [&](const Extent& whole, const Extent& part) {
    const Expression* bound = expression_of(part, '<');
    return part == 1 || whole == part || whole.constant().value_or(1) != 1 ||
           (bound != nullptr && std::get<1>(*bound) == whole);
  };
  if (covers(first, second)) return first;
  if (covers(second, first)) return second;
  return symbol_for({'b', std::min(first, second), std::max(first, second)});
}

std::optional<std::size_t> SymbolicTensor::row_axis() const {
  for (std::size_t axis = 0; shape && axis < shape->size(); ++axis) {
    if ((*shape)[axis].has_rows()) return axis;
  }
  return std::nullopt;
}

}  // namespace sluice
