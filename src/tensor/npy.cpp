#include "tensor/npy.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cstring>

#include "base/files.h"
#include "base/text.h"

namespace sluice {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// In the order of DataType.
constexpr std::array<std::string_view, 13> kTypeCodes{"b1", "u1", "u2", "u4", "u8", "i1", "i2",
                                                      "i4", "i8", "f2", "V2", "f4", "f8"};

struct Header {
  DataType type = DataType::kBytes;
  bool unicode = false;
  bool big_endian = false;
  bool column_major = false;
  std::size_t item_size = 0;
  Shape shape;
};

// The text from after `'key':` up to `end`, in the header's Python dictionary.
std::string_view field(std::string_view dictionary, std::string_view key, char end) {
  const std::size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) fail("its header has no {}", key);
  const std::string_view rest = trim(dictionary.substr(colon + 1));
  return rest.substr(0, rest.find(end, 1));
}

void parse_type(std::string_view descr, Header& header) {
  const std::string_view code = descr.substr(std::min<std::size_t>(2, descr.size()));  // past "'<"
  const auto* known = std::ranges::find(kTypeCodes, code);
  header.big_endian = descr.starts_with("'>");
  header.unicode = code.starts_with('U');
  if (known != kTypeCodes.end()) {
    header.type = static_cast<DataType>(known - kTypeCodes.begin());
    header.item_size = size_of(header.type);
  } else if (header.unicode || code.starts_with('S')) {
    header.item_size =
        std::size_t{parse_number<std::uint32_t>(code.substr(1)).value_or(0)} * (header.unicode ? 4 : 1);
  }
  if (header.item_size == 0) {
    fail("its dtype {} is not supported; save numbers, booleans or strings", quote(code));
  }
}

// Leaves the elements in `bytes`.
Header take_header(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) {
    fail("it is not a .npy file; write one with numpy.save");
  }
  const std::size_t length_size = bytes[kMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[8], length_size);
  bytes.remove_prefix(8 + length_size);
  if (length > bytes.size()) fail("it is truncated");
  const std::string_view dictionary = bytes.substr(0, length);
  bytes.remove_prefix(length);

  Header header;
  parse_type(field(dictionary, "descr", '\''), header);
  header.column_major = field(dictionary, "fortran_order", ',').starts_with("True");
  std::string_view sizes = field(dictionary, "shape", ')');
  if (!sizes.starts_with('(')) fail("its header has no shape");
  sizes = trim(sizes.substr(1));
  if (sizes.ends_with(',')) sizes.remove_suffix(1);
  header.shape = parse_shape(sizes);
  return header;
}

std::string to_row_major(std::string_view items, const Header& header) {
  std::string ordered(items.size(), '\0');
  for (std::size_t from = 0; from < items.size() / header.item_size; ++from) {
    std::size_t to = 0;
    std::size_t rest = from;
    for (const std::int64_t size : header.shape) {
      to = (to * size) + (rest % size);
      rest /= size;
    }
    items.copy(&ordered[to * header.item_size], header.item_size, from * header.item_size);
  }
  return ordered;
}

std::string swap_bytes(std::string_view items, std::size_t width) {
  std::string swapped(items);
  for (std::size_t i = 0; i < swapped.size(); i += width) {
    std::ranges::reverse(std::span(swapped).subspan(i, width));
  }
  return swapped;
}

std::string decode_string(std::string_view item, bool unicode) {
  std::string text(item);
  if (unicode) {
    std::u32string points(item.size() / 4, U'\0');
    std::memcpy(points.data(), item.data(), item.size());
    text = boost::locale::conv::utf_to_utf<char>(points);
  }
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

std::string encode(std::string_view descr, const Shape& shape, std::string_view items) {
  std::string dictionary = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': (", descr);
  for (const std::int64_t size : shape) dictionary += fmt::format("{},", size);
  dictionary += "), }";
  dictionary.append(63 - ((10 + dictionary.size()) % 64), ' ') += '\n';

  std::string bytes(kMagic);
  bytes += {'\1', '\0', static_cast<char>(dictionary.size()), static_cast<char>(dictionary.size() >> 8U)};
  bytes += dictionary;
  bytes += items;
  return bytes;
}

template <typename String>
std::string encode_strings(std::string_view code, const Shape& shape, std::vector<String> strings) {
  std::size_t width = 1;
  for (const String& text : strings) width = std::max(width, text.size());
  std::string items;
  for (String& text : strings) {
    text.resize(width);
    items += as_text(std::as_bytes(std::span(text)));
  }
  return encode(fmt::format("{}{}", code, width), shape, items);
}

}  // namespace

Tensor decode_npy(std::string_view bytes) {
  const Header header = take_header(bytes);
  const std::size_t count = element_count(header.shape);
  if (bytes.size() % header.item_size != 0 || bytes.size() / header.item_size != count) {
    fail("it has {} bytes of data, which do not make the shape {}; it may be truncated", bytes.size(),
         format_shape(header.shape));
  }
  std::string rewritten;
  if (header.column_major) bytes = rewritten = to_row_major(bytes, header);
  if (header.big_endian) bytes = rewritten = swap_bytes(bytes, header.unicode ? 4 : header.item_size);

  Tensor tensor = Tensor::allocate(header.type, header.shape);
  if (is_numeric(header.type)) {
    std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
  } else {
    for (std::size_t i = 0; i < count; ++i) {
      tensor.elements<std::string>()[i] =
          decode_string(bytes.substr(i * header.item_size, header.item_size), header.unicode);
    }
  }
  if (header.type == DataType::kBool) {
    for (std::uint8_t& flag : tensor.elements<std::uint8_t>()) flag = flag != 0 ? 1 : 0;
  }
  return tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (is_numeric(tensor.type())) {
    const std::string_view code = kTypeCodes.at(static_cast<std::size_t>(tensor.type()));
    const bool has_byte_order = !code.ends_with('1') && !code.starts_with('V');
    return encode(fmt::format("{}{}", has_byte_order ? '<' : '|', code), tensor.shape(),
                  as_text(tensor.bytes()));
  }
  const auto strings = tensor.elements<std::string>();
  if (!std::ranges::all_of(strings, [](const std::string& text) { return simdjson::validate_utf8(text); })) {
    return encode_strings("|S", tensor.shape(), std::vector(strings.begin(), strings.end()));
  }
  std::vector<std::u32string> wide;
  for (const std::string& text : strings) wide.push_back(boost::locale::conv::utf_to_utf<char32_t>(text));
  return encode_strings("<U", tensor.shape(), std::move(wide));
}

Tensor read_npy(const std::filesystem::path& file) {
  const MappedFile mapped(file);
  return with_context(file.string(), [&] { return decode_npy(mapped.text()); });
}

}  // namespace sluice
