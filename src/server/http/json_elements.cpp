#include "server/http/json_elements.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/text.h"
#include "server/http/plain_decimal.h"

namespace sluice {
namespace {

namespace ondemand = simdjson::ondemand;

static_assert(kPlainDecimalPadding <= simdjson::SIMDJSON_PADDING);

constexpr std::size_t kLongestNumber = 25;  // "-2.2250738585072014e-308" and a comma

// The slow path, for what from_chars refuses: a magnitude too small for the type is zero, not an error.
template <typename Real>
std::optional<Real> parse_underflow(std::string_view token) {
  const std::string text(token);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  const bool tiny = !text.empty() && *end == '\0' && std::abs(value) < std::numeric_limits<Real>::min();
  return tiny ? std::optional(static_cast<Real>(value)) : std::nullopt;
}

template <typename Integer>
std::optional<Integer> parse_integer(std::string_view token) {
  if (const auto exact = parse_number<Integer>(token)) return exact;
  const double real = parse_number<double>(token).value_or(0.5);  // some clients write 3.0
  const bool whole = std::abs(real) < 0x1p53 && real == std::trunc(real);
  if (!whole || !std::in_range<Integer>(static_cast<std::int64_t>(real))) return std::nullopt;
  return static_cast<Integer>(real);
}

template <typename Element>
std::optional<Element> parse_element(std::string_view token) {
  if constexpr (std::is_same_v<Element, bool>) {
    if (token == "true" || token == "1") return true;
    return token == "false" || token == "0" ? std::optional(false) : std::nullopt;
  } else if constexpr (std::is_integral_v<Element>) {
    return parse_integer<Element>(token);
  } else if constexpr (sizeof(Element) >= sizeof(float)) {
    if (token == "null") return std::numeric_limits<Element>::quiet_NaN();  // as KServe's client writes it
    const auto value = parse_number<Element>(token);
    return value ? value : parse_underflow<Element>(token);
  } else {
    const auto wide = parse_element<float>(token);
    if (!wide) return std::nullopt;
    const auto narrow = static_cast<Element>(*wide);
    return std::isinf(to_double(narrow)) && !std::isinf(*wide) ? std::nullopt : std::optional(narrow);
  }
}

template <typename Element>
class ElementReader {
 public:
  explicit ElementReader(const Tensor& tensor) : tensor_(tensor), elements_(tensor.elements<Element>()) {}

  bool read_all(ondemand::value data) {
    read(data, data.raw_json_token(), 0);
    if (count_ != elements_.size()) {
      fail("its shape {} needs {}, but its data has {}", format_shape(tensor_.shape()),
           count_of(elements_.size(), "element"), count_);
    }
    return has_null_;
  }

 private:
  void read(ondemand::value& value, std::string_view token, std::size_t depth) {
    if (!token.starts_with('[')) {
      store(value, token);
      return;
    }
    if (depth >= kMaxRank) fail("its data is nested more than {} levels deep", kMaxRank);
    for (ondemand::value item : value.get_array()) {
      const std::string_view item_token = item.raw_json_token();
      if constexpr (std::is_same_v<Element, float>) {
        if (count_ < elements_.size() && read_plain_decimal(item_token, elements_[count_])) {
          ++count_;
          continue;
        }
      }
      if (item_token.starts_with('[')) {
        read(item, item_token, depth + 1);
      } else {
        store(item, item_token);
      }
    }
  }

  void store(ondemand::value& value, std::string_view token) {
    const std::size_t position = count_++;
    if (position >= elements_.size()) return;  // counted for the message
    if constexpr (std::is_same_v<Element, std::string>) {
      if (!token.starts_with('"')) refuse(position, token);
      elements_[position] = value.get_string().value();
    } else {
      while (!token.empty() && token.back() <= ' ') token.remove_suffix(1);
      const std::optional<Element> element = parse_element<Element>(token);
      if (!element) refuse(position, token);
      elements_[position] = *element;
      has_null_ |= token.starts_with("nu");
    }
  }

  [[noreturn]] void refuse(std::size_t position, std::string_view token) const {
    fail("element {} is {}, which {} cannot hold", position, quote(trim(token)), name_of(tensor_.type()));
  }

  const Tensor& tensor_;
  std::span<Element> elements_;
  std::size_t count_ = 0;
  bool has_null_ = false;
};

char* write_token(char* out, std::string_view token) {
  return std::ranges::copy(token, out).out;
}

template <typename Real>
char* write_real(char* out, Real value, std::string_view nan) {
  if (std::isnan(value)) return write_token(out, nan);
  if (std::isinf(value)) return write_token(out, value > 0 ? "Infinity" : "-Infinity");
  if (value == 0) return write_token(out, std::signbit(value) ? "-0.0" : "0.0");  // "-0" reads as an integer
  // Clients read a double and round it. For this one magnitude, the shortest form would be one bit off.
  if (std::abs(value) == 7.038531e-26F)
    return std::to_chars(out, out + kLongestNumber, static_cast<double>(value)).ptr;
  return std::to_chars(out, out + kLongestNumber, value).ptr;
}

template <typename Element>
char* write_element(char* out, const Element& element, std::string_view nan) {
  if constexpr (std::is_same_v<Element, bool>) {
    return write_token(out, element ? "true" : "false");
  } else if constexpr (std::is_integral_v<Element>) {
    return std::to_chars(out, out + kLongestNumber, element).ptr;
  } else if constexpr (std::is_same_v<Element, double>) {
    return write_real(out, element, nan);
  } else {
    return write_real(out, static_cast<float>(element), nan);
  }
}

template <typename Element>
void write_numbers(std::span<Element> elements, std::string& json, std::string_view nan) {
  constexpr std::size_t kBatch = 128;
  std::array<char, kBatch * kLongestNumber> text;  // NOLINT(*-member-init): written before it is read
  for (std::size_t first = 0; first < elements.size(); first += kBatch) {
    char* out = text.data();
    for (const Element& element : elements.subspan(first, std::min(kBatch, elements.size() - first))) {
      out = write_element(out, element, nan);
      *out++ = ',';
    }
    json.append(text.data(), out);
  }
}

}  // namespace

bool read_json_elements(ondemand::value data, const Tensor& tensor) {
  if (tensor.type() == DataType::kBytes) return ElementReader<std::string>(tensor).read_all(data);
  bool has_null = false;
  with_element_type(tensor.type(),
                    [&]<typename Element>() { has_null = ElementReader<Element>(tensor).read_all(data); });
  return has_null;
}

void write_json_elements(const Tensor& tensor, std::string& json, bool nan_is_null) {
  json += '[';
  if (tensor.type() == DataType::kBytes) {
    for (const std::string& text : tensor.elements<std::string>()) {
      if (!simdjson::validate_utf8(text))
        fail("it holds bytes that are not UTF-8; ask for it with binary_data");
      write_json_string(text, json);
      json += ',';
    }
  } else {
    with_element_type(tensor.type(), [&]<typename Element>() {
      write_numbers(tensor.elements<Element>(), json, nan_is_null ? "null" : "NaN");
    });
  }
  if (tensor.size() > 0) json.pop_back();
  json += ']';
}

void write_json_string(std::string_view text, std::string& json) {
  json += '"';
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(letter));
      continue;
    }
    if (letter == '"' || letter == '\\') json += '\\';
    json += letter;
  }
  json += '"';
}

}  // namespace sluice
