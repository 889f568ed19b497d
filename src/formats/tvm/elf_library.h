#pragma once

#include <elf.h>

#include <string>
#include <string_view>
#include <vector>

namespace sluice::tvm {

bool is_elf(std::string_view bytes);
bool is_elf_object(std::string_view bytes);  // one that is not linked yet

// Throws, naming the system or processor that it is for, unless it is 64-bit ELF for this one.
void require_native_elf(std::string_view bytes);

// What must be known of a shared library before the dynamic loader sees it, since that one crashes on a
// truncated file. It views the bytes that it was given.
class ElfLibrary {
 public:
  struct Symbol {
    std::string_view name;
    Elf64_Sym record{};
    std::size_t position = 0;  // of the record, in the file

    bool imported() const { return record.st_shndx == SHN_UNDEF; }
    bool is_function() const { return ELF64_ST_TYPE(record.st_info) == STT_FUNC; }
  };

  explicit ElfLibrary(std::string_view bytes);

  const std::vector<Symbol>& symbols() const { return symbols_; }  // the dynamic ones

  std::string_view contents(const Symbol& array) const;

  // A copy of the file in which a constant array holds something shorter. The pages that this frees are cut
  // out of the file; no address changes.
  std::string with_shorter(const Symbol& array, std::string_view shorter) const;

 private:
  std::size_t segment_of(const Symbol& array) const;
  void read_symbols(const Elf64_Shdr& table);

  std::string_view bytes_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Symbol> symbols_;
};

}  // namespace sluice::tvm
