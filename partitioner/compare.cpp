#include "partitioner/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"

namespace sluice {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double tolerance_for(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBfloat16 ? 1e-2 : 1e-4;
}

double relative_difference(const Tensor& expected, const Tensor& actual) {
  const auto exactly = [](const auto& a, const auto& b) { return std::ranges::equal(a, b) ? 0 : kInfinity; };
  if (expected.type() == DataType::kBytes)
    return exactly(expected.elements<std::string>(), actual.elements<std::string>());
  if (!is_floating(expected.type())) return exactly(expected.bytes(), actual.bytes());
  return with_element_type(expected.type(), [&]<typename Element>() {
    double scale = 0;
    double largest = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double wanted = to_double(expected.elements<Element>()[i]);
      const double found = to_double(actual.elements<Element>()[i]);
      if (std::isfinite(wanted) && std::isfinite(found)) {
        scale = std::max(scale, std::abs(wanted));
        largest = std::max(largest, std::abs(wanted - found));
      } else if (std::isnan(wanted) ? !std::isnan(found) : wanted != found) {
        return kInfinity;
      }
    }
    return largest == 0 ? 0 : largest / scale;
  });
}

bool is_finite(const Tensor& tensor) {
  return !is_floating(tensor.type()) || with_element_type(tensor.type(), [&]<typename Element>() {
    return std::ranges::all_of(tensor.elements<Element>(),
                               [](Element element) { return std::isfinite(to_double(element)); });
  });
}

[[noreturn]] void fail_shape(const NamedTensor& expected, const Tensor& actual) {
  fail("output {} is {} {} instead of {} {}", quote(expected.name), name_of(actual.type()),
       format_shape(actual.shape()), name_of(expected.tensor.type()), format_shape(expected.tensor.shape()));
}

double compare_parts(const NamedTensor& expected, const Tensor& actual, double least_tolerance) {
  const std::vector<NamedTensor> wanted = flatten(expected);
  const std::vector<NamedTensor> found = flatten({expected.name, actual});
  if (names_of(wanted) != names_of(found)) {
    fail("output {} has other parts than it should", quote(expected.name));
  }
  double largest = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Tensor& part = found[i].tensor;
    if (part.type() != wanted[i].tensor.type() || part.shape() != wanted[i].tensor.shape()) {
      fail_shape(wanted[i], part);
    }
    const double difference = relative_difference(wanted[i].tensor, part);
    const double tolerance = std::max(tolerance_for(part.type()), least_tolerance);
    if (difference > tolerance && !is_floating(part.type())) fail("output {} differs", quote(wanted[i].name));
    if (difference > tolerance) {
      fail("output {} differs by {:.2g} of its largest value; the limit is {:g}", quote(wanted[i].name),
           difference, tolerance);
    }
    largest = std::max(largest, difference);
  }
  return largest;
}

}  // namespace

void compare_kinds(const NamedTensor& expected, const Tensor& actual) {
  if (actual.type() != expected.tensor.type() || actual.shape().size() != expected.tensor.shape().size()) {
    fail_shape(expected, actual);
  }
}

void compare_finiteness(const NamedTensor& expected, const Tensor& actual) {
  compare_kinds(expected, actual);
  if (is_finite(expected.tensor) && !is_finite(actual))
    fail("output {} has a NaN or an infinity as it is placed, and none as it is written",
         quote(expected.name));
}

double compare_values(const NamedTensor& expected, const Tensor& actual) {
  return compare_parts(expected, actual, 0);
}

double largest_error(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  double largest = 0;
  try {
    for (std::size_t i = 0; i < expected.size(); ++i)
      largest = std::max(largest, compare_parts({"", expected[i]}, actual.at(i), kInfinity));
  } catch (const Error&) {
    return kInfinity;
  }
  return largest;
}

double compare_roughly(const NamedTensor& expected, const Tensor& actual) {
  return compare_parts(expected, actual, 0.1);
}

}  // namespace sluice
