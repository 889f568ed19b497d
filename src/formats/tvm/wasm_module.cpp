#include "formats/tvm/wasm_module.h"

#include "formats/tvm/byte_reader.h"

namespace sluice::tvm {
namespace {

constexpr std::string_view kWasmMagic{"\0asm", 4};

enum class WasmSection : std::uint8_t { kCustom = 0, kImports = 2, kExports = 7 };

std::uint64_t read_leb128(ByteReader& reader) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = reader.read<std::uint8_t>();
    number |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  fail("it is damaged: a number has more than 64 bits");
}

std::string_view read_sized(ByteReader& reader) {
  return reader.bytes(read_leb128(reader));
}

WasmInterface::Kind read_kind(ByteReader& reader) {
  const auto kind = reader.read<WasmInterface::Kind>();
  if (kind > WasmInterface::Kind::kTag) fail("it is damaged: an import or export is of no known kind");
  return kind;
}

void skip_limits(ByteReader& reader) {
  const bool has_maximum = (reader.read<std::uint8_t>() & 1U) != 0;
  read_leb128(reader);
  if (has_maximum) read_leb128(reader);
}

WasmInterface::Name read_import(ByteReader& reader) {
  using enum WasmInterface::Kind;
  const std::string_view module = read_sized(reader);
  const WasmInterface::Name import{read_sized(reader), read_kind(reader), module};
  if (import.kind != kFunction && import.kind != kMemory) reader.bytes(1);  // a value's type, or an attribute
  if (import.kind == kTable || import.kind == kMemory) {
    skip_limits(reader);
  } else {
    read_leb128(reader);  // a function's type, or whether a global is mutable
  }
  return import;
}

WasmInterface::Name read_export(ByteReader& reader) {
  const WasmInterface::Name exported{read_sized(reader), read_kind(reader)};
  read_leb128(reader);
  return exported;
}

void read_names(ByteReader& section, WasmInterface::Name (*read)(ByteReader&),
                std::vector<WasmInterface::Name>& names) {
  for (std::uint64_t left = read_leb128(section); left > 0; --left) names.push_back(read(section));
}

}  // namespace

bool is_wasm(std::string_view bytes) {
  return bytes.starts_with(kWasmMagic);
}

bool is_wasm_archive(std::string_view bytes) {
  constexpr std::string_view kMemberStart{"`\n\0asm", 6};  // a member's header ends with the first two
  return bytes.starts_with("!<arch>\n") && bytes.find(kMemberStart) != std::string_view::npos;
}

WasmInterface read_wasm_interface(std::string_view bytes) {
  ByteReader reader(bytes);
  if (reader.bytes(kWasmMagic.size()) != kWasmMagic || reader.read<std::uint32_t>() != 1)
    fail("it is not a WebAssembly module of version 1");
  WasmInterface found;
  while (!reader.rest().empty()) {
    const auto id = reader.read<WasmSection>();
    ByteReader section(read_sized(reader));
    if (id == WasmSection::kCustom) found.is_object |= read_sized(section) == "linking";
    if (id == WasmSection::kImports) read_names(section, read_import, found.imports);
    if (id == WasmSection::kExports) read_names(section, read_export, found.exports);
  }
  return found;
}

}  // namespace sluice::tvm
