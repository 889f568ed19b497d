#include "tensor/npz.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/archive.h"
#include "base/files.h"
#include "base/text.h"
#include "tensor/npy.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".npy";

std::vector<NamedTensor> read_entries(const Archive& zip) {
  std::vector<NamedTensor> tensors;
  std::uint64_t unpacked = 0;
  std::string piece(std::size_t{1} << 16U, '\0');
  for (archive_entry* entry = nullptr;
       check(zip, archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    std::string name = archive_entry_pathname(entry);
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    check_unpacked_size(unpacked + archive_entry_size(entry));
    std::string bytes;
    while (const std::int64_t count = check(zip, archive_read_data(zip.get(), piece.data(), piece.size()))) {
      check_unpacked_size(unpacked + bytes.append(piece, 0, count).size());
    }
    unpacked += bytes.size();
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
  write_whole_file(file, [&](const fs::path& partial) { write_entries(partial, tensors); });
}

}  // namespace sluice
