#include "deployment/padding_probe.h"

#include <cmath>
#include <limits>
#include <random>
#include <ranges>
#include <set>

#include "base/text.h"
#include "partitioner/batch_probe.h"
#include "partitioner/compare.h"

namespace sluice {
namespace {

constexpr std::array<std::size_t, 11> kProbedLengths{1, 2, 3, 5, 8, 21, 63, 127, 255, 511, 1023};
constexpr std::chrono::milliseconds kLongRun{100};  // after one, no greater length is tried
constexpr std::size_t kMostProbedElements = std::size_t{1} << 22U;
constexpr std::size_t kDrawsForWholeNumbers = 8;
constexpr std::array<std::size_t, 2> kProbedPaddings{1, 10};

bool can_hold(DataType type, double value) {
  return with_element_type(type, [&]<typename Element>() {
    if constexpr (std::is_integral_v<Element>) {
      return value == std::trunc(value) && value >= to_double(std::numeric_limits<Element>::min()) &&
             value < to_double(std::numeric_limits<Element>::max()) + 1;
    }
    return true;
  });
}

Padding::Input padded_input(const Signature& signature, const std::string& name, double value) {
  Padding::Input input{.index = find_input(signature, name), .value = value};
  const TensorSpec& spec = signature.inputs[input.index];
  for (std::size_t axis = 1; spec.dims && axis < spec.dims->size(); ++axis) {
    if ((*spec.dims)[axis].dynamic()) input.axes.push_back(axis);
  }
  if (input.axes.empty() || !is_numeric(spec.type))
    fail("input {} is {}, with no length of numbers to pad; remove it", quote(name), describe(spec));
  if (!can_hold(spec.type, value))
    fail("input {} is {}, which cannot hold {}", quote(name), describe(spec), value);
  return input;
}

bool shares_a_length(const TensorSpec& one, const TensorSpec& other) {
  if (!one.dims || !other.dims || one.symbol_scope != other.symbol_scope) return false;
  return std::ranges::any_of(*one.dims | std::views::drop(1), [&](const Dim& dim) {
    return dim.is_named() &&
           std::ranges::count(*other.dims | std::views::drop(1), dim.symbol, &Dim::symbol) > 0;
  });
}

// Each element is one of the sample's own, and not the padding's value if it has others. So a mask hides
// nothing.
Tensor drawn_from(const Tensor& sample, const Padding::Input& input, std::size_t length,
                  std::mt19937& random) {
  Shape shape = sample.shape();
  for (const std::size_t axis : input.axes) shape[axis] = static_cast<std::int64_t>(length);
  Tensor drawn = Tensor::allocate(sample.type(), shape);
  with_element_type(sample.type(), [&]<typename Element>() {
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < sample.size(); ++i) {
      if (to_double(sample.elements<Element>()[i]) != input.value) places.push_back(i);
    }
    for (Element& element : drawn.elements<Element>())
      element = sample.elements<Element>()[places.empty() ? 0 : places[random() % places.size()]];
  });
  return drawn;
}

bool is_varied(const Tensor& tensor) {
  std::set<double> values;
  with_element_type(tensor.type(), [&]<typename Element>() {
    for (std::size_t i = 0; i < tensor.size() && values.size() < 3; ++i)
      values.insert(to_double(tensor.elements<Element>()[i]));
  });
  return values.size() == 3;
}

class Prober {
 public:
  Prober(const Signature& signature, Padding padding, Batcher& running)
      : signature_(signature), padding_(std::move(padding)), running_(running) {}

  Padding probe(const TensorList& sample) && {
    const std::size_t own_length = padding_.length_of(sample);
    if (own_length == 0) fail("the sample's inputs are not of one length");
    // A label seldom shows a small change, so it takes varied inputs and many draws.
    const bool has_whole_numbers = !std::ranges::all_of(
        signature_.outputs, [](const TensorSpec& spec) { return is_floating(spec.type); });
    if (has_whole_numbers && std::ranges::none_of(padding_.inputs, [&](const auto& input) {
          return is_varied(sample[input.index]);
        }))
      fail("a made-up request cannot show whether padding changes its answer; give it a real `sample`");

    std::set<std::size_t> lengths(kProbedLengths.begin(), kProbedLengths.end());
    lengths.insert({own_length, std::max<std::size_t>(own_length - 1, 1)});
    std::optional<TensorList> with_a_start;
    for (const std::size_t length : lengths) {
      if (length > own_length && (last_run_ > kLongRun || is_too_large(sample, length))) break;
      const TensorList request = made_from(sample, length);
      if (!check(request, length)) continue;
      for (std::size_t i = 1; has_whole_numbers && i < kDrawsForWholeNumbers; ++i)
        check(made_from(sample, length), length);
      if (!with_a_start) padding_.least_length = length;
      if (!with_a_start || length <= kProbedPaddings.back()) with_a_start = request;
    }
    if (!with_a_start || longest_ == 0)
      fail("it fails on requests that are made from its sample's own values");
    for (Padding::Input& input : padding_.inputs) input.hides_start = hides_start(*with_a_start, input);
    if (own_length > 1) check(padding_.with_length(sample, own_length - 1), own_length - 1, own_length);
    padding_.most_length = longest_;
    return std::move(padding_);
  }

 private:
  TensorList made_from(TensorList request, std::size_t length) {
    for (const Padding::Input& input : padding_.inputs)
      request[input.index] = drawn_from(request[input.index], input, length, random_);
    return request;
  }

  bool is_too_large(const TensorList& sample, std::size_t length) const {
    return std::ranges::any_of(padding_.inputs, [&](const Padding::Input& input) {
      const Tensor& tensor = sample[input.index];
      const double growth =
          static_cast<double>(length) / static_cast<double>(tensor.shape()[input.axes.front()]);
      return static_cast<double>(tensor.size()) * std::pow(growth, input.axes.size()) > kMostProbedElements;
    });
  }

  // False if the request fails alone.
  bool check(const TensorList& request, std::size_t length, std::size_t most = SIZE_MAX) {
    const Answer alone = running_.submit(request).get();
    if (alone.error) return false;
    last_run_ = alone.busy;
    for (const std::size_t added : kProbedPaddings) {
      if (length + added > most) break;
      const Answer padded = running_.submit(padding_.with_length(request, length + added)).get();
      if (padded.error && added == 1 && !knows_outputs_)
        fail("it fails when it is padded: {}", padded.error->what());
      if (padded.error) continue;
      compare(alone.outputs, length, padded.outputs, length + added);
      longest_ = std::max(longest_, length + added);
    }
    return true;
  }

  void compare(const TensorList& alone, std::size_t length, TensorList padded, std::size_t padded_length) {
    if (!std::exchange(knows_outputs_, true)) find_output_axes(alone, length, padded);
    if (!padding_.trim(padded, padded_length, length))
      fail("the lengths of its outputs do not follow the request's");
    try {
      for (std::size_t i = 0; i < alone.size(); ++i)
        compare_values({signature_.outputs[i].name, alone[i]}, padded[i]);
    } catch (const Error& error) {
      throw RowsDiffer(error.code(), fmt::format("padding changes its answer: {}", error.what()));
    }
  }

  void find_output_axes(const TensorList& alone, std::size_t length, const TensorList& padded) {
    for (std::size_t i = 0; i < alone.size(); ++i) {
      const Shape& shape = alone[i].shape();
      for (std::size_t axis = 1; axis < std::min(shape.size(), padded[i].shape().size()); ++axis) {
        if (shape[axis] != padded[i].shape()[axis])
          padding_.output_axes.push_back({i, axis, shape[axis] - static_cast<std::int64_t>(length)});
      }
    }
  }

  // A position that is allowed to attend to nothing attends to everything, the padding included.
  bool hides_start(TensorList request, const Padding::Input& input) {
    const Tensor original = request[input.index];
    const std::size_t length = original.shape()[input.axes.front()];
    for (const std::size_t count : {std::size_t{1}, original.size()}) {
      const Tensor& changed = request[input.index] =
          join_rows(std::array{&std::as_const(request)})[input.index];
      with_element_type(changed.type(), [&]<typename Element>() {
        std::ranges::fill(changed.elements<Element>().first(count), from_double<Element>(input.value));
      });
      try {
        if (!check(request, length)) return true;
      } catch (const Error&) {
        return true;
      }
    }
    return false;
  }

  const Signature& signature_;
  Padding padding_;
  Batcher& running_;
  std::mt19937 random_{1};
  bool knows_outputs_ = false;
  std::size_t longest_ = 0;  // that a request was padded to
  Clock::duration last_run_{};
};

}  // namespace

Padding padding_for(const Signature& signature, const PadValues& values) {
  return with_context("`pad`", [&] {
    Padding padding;
    for (const auto& [name, value] : values) {
      const TensorSpec& spec =
          signature.inputs[padding.inputs.emplace_back(padded_input(signature, name, value)).index];
      for (const TensorSpec& other : signature.inputs) {
        if (!values.contains(other.name) && shares_a_length(spec, other))
          fail("input {} is as long as {}; give it a value too", quote(other.name), quote(name));
      }
    }
    return padding;
  });
}

Padding probe_padding(const Signature& signature, const PadValues& values, const TensorList& sample,
                      Batcher& running) {
  return Prober(signature, padding_for(signature, values), running).probe(sample);
}

}  // namespace sluice
