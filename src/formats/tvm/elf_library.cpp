#include "formats/tvm/elf_library.h"

#include <algorithm>
#include <span>

#include "base/files.h"
#include "formats/tvm/byte_reader.h"
#include "platform/pages.h"
#include "platform/processor.h"

namespace sluice::tvm {
namespace {

std::string machine_name(int machine) {
  switch (machine) {
    case EM_X86_64: return "x86-64";
    case EM_386: return "32-bit x86";
    case EM_AARCH64: return "AArch64";
    case EM_ARM: return "32-bit Arm";
    case EM_RISCV: return "RISC-V";
    case EM_PPC64: return "PowerPC";
    case EM_QDSP6: return "Hexagon";
    default: return fmt::format("ELF machine {}", machine);
  }
}

std::string_view range_of(std::string_view bytes, std::uint64_t offset, std::uint64_t length) {
  ByteReader reader(bytes);
  reader.bytes(offset);
  return reader.bytes(length);
}

template <typename Record>
std::vector<Record> read_table(std::string_view bytes, std::uint64_t offset, std::uint64_t count) {
  ByteReader reader(range_of(bytes, offset, count * sizeof(Record)));
  std::vector<Record> records(count);
  for (Record& record : records) record = reader.read<Record>();
  return records;
}

// A run of whole pages to take out of a file.
struct Hole {
  std::size_t begin;
  std::size_t end;

  void close_up(Elf64_Off& offset) const {
    if (offset >= end) offset -= end - begin;
  }
};

// The segment around the hole becomes two, with unmapped addresses between them.
std::vector<Elf64_Phdr> split_segment(std::vector<Elf64_Phdr> segments, std::size_t index, Hole hole,
                                      std::size_t table_offset) {
  const Elf64_Phdr whole = segments[index];
  const std::size_t skipped = hole.end - whole.p_offset;
  Elf64_Phdr tail = whole;
  tail.p_offset += skipped;
  tail.p_paddr = tail.p_vaddr += skipped;
  tail.p_filesz -= skipped;
  tail.p_memsz -= skipped;
  segments[index].p_filesz = segments[index].p_memsz = hole.begin - whole.p_offset;
  segments.insert(segments.begin() + static_cast<std::ptrdiff_t>(index) + 1, tail);
  for (Elf64_Phdr& segment : segments) {
    hole.close_up(segment.p_offset);
    segment.p_align = std::min(segment.p_align, kLargestPage);
    if (segment.p_type != PT_PHDR) continue;
    segment.p_offset = table_offset;
    segment.p_paddr = segment.p_vaddr = whole.p_vaddr + (table_offset - whole.p_offset);
    segment.p_filesz = segment.p_memsz = segments.size() * sizeof segment;
  }
  return segments;
}

std::vector<Elf64_Shdr> split_section(std::vector<Elf64_Shdr> sections, std::size_t index, Hole hole) {
  Elf64_Shdr tail = sections[index];
  const std::size_t skipped = hole.end - tail.sh_offset;
  sections[index].sh_size = hole.begin - tail.sh_offset;
  tail.sh_offset += skipped;
  tail.sh_addr += skipped;
  tail.sh_size -= skipped;
  sections.push_back(tail);  // last, so that the others keep their numbers
  for (Elf64_Shdr& section : sections) hole.close_up(section.sh_offset);
  return sections;
}

}  // namespace

bool is_elf(std::string_view bytes) {
  return bytes.starts_with(ELFMAG);
}

bool is_elf_object(std::string_view bytes) {
  return is_elf(bytes) && bytes.size() >= sizeof(Elf64_Ehdr) &&
         ByteReader(bytes).read<Elf64_Ehdr>().e_type == ET_REL;
}

void require_native_elf(std::string_view bytes) {
  if (bytes.starts_with("MZ")) fail("it was compiled for Windows; compile it for Linux");
  if (bytes.starts_with("\xcf\xfa\xed\xfe")) fail("it was compiled for macOS; compile it for Linux");
  if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer; run `git lfs pull`");
  if (!is_elf(bytes)) fail("it is not a shared library, or is truncated");
  const auto header = ByteReader(bytes).read<Elf64_Ehdr>();
  if (header.e_machine != kElfMachine || header.e_ident[EI_CLASS] != ELFCLASS64) {
    fail("it was compiled for another CPU, {}; compile it for {}", machine_name(header.e_machine),
         machine_name(kElfMachine));
  }
}

ElfLibrary::ElfLibrary(std::string_view bytes) : bytes_(bytes) {
  require_native_elf(bytes);
  header_ = ByteReader(bytes).read<Elf64_Ehdr>();
  if (header_.e_type != ET_DYN) fail("it is not a shared library; link it with -shared, or put it in a .tar");
  segments_ = read_table<Elf64_Phdr>(bytes, header_.e_phoff, header_.e_phnum);
  for (const Elf64_Phdr& segment : segments_) range_of(bytes, segment.p_offset, segment.p_filesz);
  sections_ = read_table<Elf64_Shdr>(bytes, header_.e_shoff, header_.e_shnum);
  const auto table = std::ranges::find(sections_, Elf64_Word{SHT_DYNSYM}, &Elf64_Shdr::sh_type);
  if (table == sections_.end() || table->sh_link >= sections_.size()) {
    fail("its section table is missing or damaged; export it again");
  }
  read_symbols(*table);
}

void ElfLibrary::read_symbols(const Elf64_Shdr& table) {
  const Elf64_Shdr& strings = sections_[table.sh_link];
  const std::string_view names = range_of(bytes_, strings.sh_offset, strings.sh_size);
  for (const auto& record :
       read_table<Elf64_Sym>(bytes_, table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
    const std::string_view name = names.substr(std::min<std::size_t>(record.st_name, names.size()));
    symbols_.push_back(
        {name.substr(0, name.find('\0')), record, table.sh_offset + (symbols_.size() * sizeof record)});
  }
}

std::size_t ElfLibrary::segment_of(const Symbol& array) const {
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const std::uint64_t start = array.record.st_value - segments_[i].p_vaddr;
    if (segments_[i].p_type == PT_LOAD && start <= segments_[i].p_filesz &&
        array.record.st_size <= segments_[i].p_filesz - start && array.record.st_shndx < sections_.size()) {
      return i;
    }
  }
  fail("it is damaged: a symbol lies outside the file");
}

std::string_view ElfLibrary::contents(const Symbol& array) const {
  const Elf64_Phdr& segment = segments_[segment_of(array)];
  return bytes_.substr(segment.p_offset + (array.record.st_value - segment.p_vaddr), array.record.st_size);
}

std::string ElfLibrary::with_shorter(const Symbol& array, std::string_view shorter) const {
  const std::size_t begin = contents(array).data() - bytes_.data();
  const std::size_t end = begin + array.record.st_size;

  // The segment table needs one more row, so it moves into the room that the array leaves.
  const std::size_t table_offset = round_up(begin + shorter.size(), alignof(Elf64_Phdr));
  Hole hole{round_up(table_offset + ((segments_.size() + 1) * sizeof(Elf64_Phdr)), kLargestPage),
            end / kLargestPage * kLargestPage};
  if (hole.begin >= hole.end) hole = {end, end};

  std::string file(bytes_.substr(0, begin));
  file.append(shorter).resize(hole.begin + (end - hole.end));
  file.append(bytes_.substr(end));
  const auto overwrite = [&](std::size_t offset, std::string_view with) {
    range_of(file, offset, with.size());
    file.replace(offset, with.size(), with);
  };
  Symbol shrunk = array;
  shrunk.record.st_size = shorter.size();
  hole.close_up(shrunk.position);
  overwrite(shrunk.position, bytes_of(shrunk.record));
  if (hole.begin == hole.end) return file;

  const std::vector<Elf64_Phdr> segments = split_segment(segments_, segment_of(array), hole, table_offset);
  const std::vector<Elf64_Shdr> sections = split_section(sections_, array.record.st_shndx, hole);
  Elf64_Ehdr header = header_;
  header.e_phoff = table_offset;
  header.e_shoff = round_up(file.size(), alignof(Elf64_Shdr));
  ++header.e_phnum;
  ++header.e_shnum;
  overwrite(0, bytes_of(header));
  overwrite(header.e_phoff, as_text(std::as_bytes(std::span(segments))));
  file.resize(header.e_shoff);
  return file.append(as_text(std::as_bytes(std::span(sections))));
}

}  // namespace sluice::tvm
