#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

// What is known of a tensor for every batch, without running anything.
namespace sluice {

// A whole number, such as a dimension: a constant times some symbols. One symbol is the batch's number of
// rows. Every other has the same value for a batch as for each of its requests alone.
class Extent {
 public:
  Extent(std::int64_t constant = 1) : factor_(constant) {}  // NOLINT(*-explicit-*)
  static Extent rows() { return {1, {0}}; }

  std::optional<std::int64_t> constant() const;
  std::size_t power_of_rows() const;
  bool has_rows() const { return power_of_rows() > 0; }

  Extent operator*(const Extent& other) const;  // throws if the constant overflows
  // Nothing unless the quotient is whole for all values of the symbols.
  std::optional<Extent> divided_by(const Extent& divisor) const;
  auto operator<=>(const Extent&) const = default;

 private:
  friend class Symbols;
  Extent(std::int64_t factor, std::vector<int> symbols) : factor_(factor), symbols_(std::move(symbols)) {}

  std::int64_t factor_;
  std::vector<int> symbols_;  // ascending, each as often as its power
};
using Extents = std::vector<Extent>;

// Makes symbols for what is no product. The same expression gets the same symbol. No operand has rows.
class Symbols {
 public:
  Extent unknown() { return {1, {++count_}}; }
  Extent named(const std::string& name);
  Extent sum(const Extent& first, const Extent& second);
  Extent difference(const Extent& first, const Extent& second);
  // The length of the first `count` elements of a longer or shorter list.
  Extent at_most(const Extent& count, const Extent& length);
  // The dimension that results if these two can be broadcast together.
  Extent broadcast(const Extent& first, const Extent& second);

  // Whether it cannot be negative: no constant or difference makes it so.
  bool is_a_size(const Extent& extent) const;

 private:
  using Expression = std::tuple<char, Extent, Extent>;
  Extent symbol_for(const Expression& expression);
  const Expression* expression_of(const Extent& symbol, char kind) const;

  int count_ = 0;
  std::map<std::string, Extent> by_name_;
  std::map<Expression, Extent> by_expression_;
  std::map<Extent, Expression> expressions_;
};

// Unless `mixed` says otherwise, a tensor with an axis of rows has values for each row that depend on that
// row alone, and one without is the same for a batch as for each of its requests.
struct SymbolicTensor {
  // Each value is the number of its own row times `stride`, plus something from 0 to below `span`.
  struct Indices {
    Extent stride = 0;
    Extent span = 1;
    bool first_of_tuples = false;  // that holds for the first along the last axis, and the rest are not mixed
  };

  std::optional<Extents> shape;  // at most one dimension has rows; if unknown, none does unless it is mixed
  Extent outer = 1;              // the axis of rows runs through all rows this many times
  std::optional<Extents> elements;  // of a short list of integers
  std::optional<Indices> indices;
  bool begins_with_one = false;  // a constant list of real numbers does, such as the scales of a resize
  std::string mixed;             // why a request's values would depend on its batch

  std::optional<std::size_t> row_axis() const;
  bool is_uniform() const { return mixed.empty() && !row_axis(); }
};

}  // namespace sluice
