#include "deployment/request_limits.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace sluice {
namespace {

void check_shape(const std::string& input, const Shape& shape, const Shape& most) {
  if (std::ranges::equal(shape, most, std::less_equal())) return;
  fail("input {} has shape {}, but the model's `max_shapes` allows at most {}", quote(input),
       format_shape(shape), format_shape(most));
}

void check_values(const std::string& input, const Tensor& tensor, ValueRange range) {
  with_element_type(tensor.type(), [&]<typename Element>() {
    const std::span<Element> elements = tensor.elements<Element>();
    const auto outside = std::ranges::find_if_not(elements, [&](Element element) {
      const double value = to_double(element);
      return value >= range.least && value <= range.most;
    });
    if (outside == elements.end()) return;
    fail("input {} has {} as element {}, but the model's `ranges` allows only {} to {}", quote(input),
         to_double(*outside), outside - elements.begin(), range.least, range.most);
  });
}

}  // namespace

ValueRange ValueRange::parse(std::string_view least, std::string_view most) {
  const auto number = [](std::string_view text) {
    const std::optional<double> value = parse_number<double>(trim(text));
    if (!value || std::isnan(*value)) fail("{} is not a number", quote(text));
    return *value;
  };
  const ValueRange range{number(least), number(most)};
  if (range.least > range.most)
    fail("the range from {} to {} is empty; write the least value first", range.least, range.most);
  return range;
}

void RequestLimits::require_fit(const Signature& signature) const {
  const auto input_named = [&](const std::string& name, const char* key) {
    return with_context(key, [&] { return signature.inputs[find_input(signature, name)]; });
  };
  for (const auto& [name, most] : max_shapes) {
    const TensorSpec spec = input_named(name, "`max_shapes`");
    if (spec.dims && !std::ranges::equal(*spec.dims, most, std::less_equal(), &Dim::size))
      fail("`max_shapes` gives input {} at most {}, but it is {}, so no request could pass", quote(name),
           format_shape(most), describe(spec));
  }
  for (const auto& [name, range] : ranges) {
    const TensorSpec spec = input_named(name, "`ranges`");
    if (!is_numeric(spec.type))
      fail("`ranges` names input {}, which is {}; only numbers have a range", quote(name), describe(spec));
  }
}

void RequestLimits::check(const Signature& signature, std::span<const Tensor> inputs) const {
  for (const auto& [name, most] : max_shapes) {
    if (const Tensor& input = inputs[find_input(signature, name)]; input.present())
      check_shape(name, input.shape(), most);
  }
  for (const auto& [name, range] : ranges) {
    if (const Tensor& input = inputs[find_input(signature, name)]; input.present())
      check_values(name, input, range);
  }
}

}  // namespace sluice
