#include "formats/tvm/elf_library.h"
#include "tests/fuzz/fuzz.h"

// All that happens to a library's file before the dynamic loader gets it.
void sluice::fuzz::try_input(std::string_view bytes) {
  unless_refused([&] {
    const tvm::ElfLibrary library(bytes);
    for (const tvm::ElfLibrary::Symbol& symbol : library.symbols()) {
      if (!symbol.name.ends_with("mblob")) continue;
      const std::string_view contents = library.contents(symbol);
      const std::string shorter = library.with_shorter(symbol, contents.substr(0, contents.size() / 8));
      return tvm::ElfLibrary(shorter).symbols().size();
    }
    return library.symbols().size();
  });
}
