#include "formats/tvm/unpack.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "base/archive.h"
#include "base/files.h"
#include "base/text.h"

namespace sluice::tvm {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostMembers = 4096;
constexpr std::size_t kTarMagicOffset = 257;
constexpr std::size_t kReadSize = std::size_t{1} << 16U;

// Nothing for a folder.
std::optional<fs::path> name_of_file(archive_entry* member) {
  const char* text = archive_entry_pathname(member);
  const fs::path name = text != nullptr ? text : "";
  if (name.is_absolute() || std::ranges::find(name, "..") != name.end()) {
    fail("its member {} would lie outside the archive's folder", quote(name.string()));
  }
  if (archive_entry_filetype(member) == AE_IFDIR) return std::nullopt;
  if (archive_entry_filetype(member) != AE_IFREG || archive_entry_hardlink(member) != nullptr) {
    fail("its member {} is a link or a device; pack plain files only", quote(name.string()));
  }
  return name.lexically_normal();
}

}  // namespace

bool is_tar_file(const fs::path& file) {
  const MappedFile mapped(file);
  const std::string_view bytes = mapped.text();
  if (bytes.size() > kTarMagicOffset && bytes.substr(kTarMagicOffset).starts_with("ustar")) return true;
  const std::string name = lower_case(file.filename().string());
  return name.ends_with(".tar") || name.ends_with(".tar.gz") || name.ends_with(".tgz");
}

Members unpack_tar(const fs::path& file, const fs::path& folder) {
  const Utf8Locale locale;
  const Archive tar(archive_read_new(), archive_read_free);
  archive_read_support_filter_gzip(tar.get());
  archive_read_support_format_tar(tar.get());
  if (archive_read_open_filename(tar.get(), file.c_str(), kReadSize) != ARCHIVE_OK) {
    fail("it is not a tar archive, or is truncated");
  }
  Members files;
  std::string piece(kReadSize, '\0');
  std::uint64_t unpacked = 0;
  archive_entry* member = nullptr;
  for (std::size_t index = 0; check(tar, archive_read_next_header(tar.get(), &member)) != ARCHIVE_EOF;
       ++index) {
    if (index == kMostMembers) fail("it has more than the limit of {} members", kMostMembers);
    const auto name = name_of_file(member);
    if (!name) continue;
    check_unpacked_size(unpacked += archive_entry_size(member));
    const fs::path own_folder = folder / std::to_string(index);  // the archive chooses no part of a folder
    fs::create_directory(own_folder);
    OutputFile out(files[*name] = own_folder / name->filename());
    while (const std::int64_t count = check(tar, archive_read_data(tar.get(), piece.data(), piece.size()))) {
      out.write(std::string_view(piece).substr(0, count));
    }
  }
  return files;
}

}  // namespace sluice::tvm
