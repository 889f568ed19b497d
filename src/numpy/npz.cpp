#include "numpy/npz.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>

#include "core/files.h"
#include "core/scratch_dir.h"
#include "core/text.h"
#include "numpy/npy.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

using Archive = std::unique_ptr<archive, int (*)(archive*)>;

constexpr std::string_view kSuffix = ".npy";
constexpr std::uint64_t kMaxUnpackedBytes = std::uint64_t{16} << 30U;

// libarchive converts names through the thread's locale, and tensor names are UTF-8.
class Utf8Locale {
 public:
  Utf8Locale() : utf8_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), previous_(uselocale(utf8_)) {}
  ~Utf8Locale() {
    uselocale(previous_);
    if (utf8_ != nullptr) freelocale(utf8_);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t utf8_;
  locale_t previous_;
};

std::int64_t check(const Archive& zip, std::int64_t status) {
  if (status < 0) {
    const char* cause = archive_error_string(zip.get());
    fail("{}", cause != nullptr ? cause : "the archive is damaged");
  }
  return status;
}

std::vector<NamedTensor> read_entries(const Archive& zip) {
  std::vector<NamedTensor> tensors;
  std::uint64_t room = kMaxUnpackedBytes;
  std::string piece(std::size_t{1} << 16U, '\0');
  for (archive_entry* entry = nullptr;
       check(zip, archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    std::string name = archive_entry_pathname(entry);
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    const auto require_room = [&](std::uint64_t size) {
      if (size > room) fail("it unpacks to more than the limit of {}", format_bytes(kMaxUnpackedBytes));
    };
    require_room(archive_entry_size(entry));
    std::string bytes;
    while (const std::int64_t count = check(zip, archive_read_data(zip.get(), piece.data(), piece.size()))) {
      require_room(bytes.append(piece, 0, count).size());
    }
    room -= bytes.size();
    tensors.push_back({name, with_context("array " + quote(name), [&] { return decode_npy(bytes); })});
  }
  return tensors;
}

void write_entries(const fs::path& file, const std::vector<NamedTensor>& tensors) {
  const Archive zip(archive_write_new(), archive_write_free);
  check(zip, archive_write_set_format_zip(zip.get()));
  check(zip, archive_write_set_options(zip.get(), "compression=store"));
  check(zip, archive_write_set_bytes_in_last_block(zip.get(), 1));
  check(zip, archive_write_open_filename(zip.get(), file.c_str()));
  for (const auto& [name, tensor] : tensors) {
    const std::string bytes = encode_npy(tensor);
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_set_pathname(entry.get(), (name + std::string(kSuffix)).c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644U);
    archive_entry_set_size(entry.get(), static_cast<la_int64_t>(bytes.size()));
    check(zip, archive_write_header(zip.get(), entry.get()));
    for (std::string_view rest = bytes; !rest.empty();) {
      rest.remove_prefix(check(zip, archive_write_data(zip.get(), rest.data(), rest.size())));
    }
  }
  check(zip, archive_write_close(zip.get()));
}

}  // namespace

std::vector<NamedTensor> read_npz(const fs::path& file) {
  if (MappedFile(file).text().starts_with("PK\5\6")) return {};  // no entries, which libarchive refuses
  const Utf8Locale locale;
  const Archive zip(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_seekable(zip.get());  // needs the index at the end, so truncation shows
  if (archive_read_open_filename(zip.get(), file.c_str(), std::size_t{1} << 16U) != ARCHIVE_OK) {
    fail("{} is not a .npz file, or is truncated; write one with numpy.savez", file.string());
  }
  return with_context(file.string(), [&] { return read_entries(zip); });
}

void write_npz(const fs::path& file, const std::vector<NamedTensor>& tensors) {
  const Utf8Locale locale;
  with_context("cannot write " + file.string(), [&] {
    if (fs::exists(file) && !fs::is_regular_file(file)) {  // such as /dev/null, which a rename would replace
      write_entries(file, tensors);
      return;
    }
    const fs::path destination = fs::weakly_canonical(fs::absolute(file));
    fs::create_directories(destination.parent_path());
    const ScratchDir scratch(destination.parent_path());
    write_entries(scratch.path() / "partial", tensors);
    fs::rename(scratch.path() / "partial", destination);
  });
}

}  // namespace sluice
