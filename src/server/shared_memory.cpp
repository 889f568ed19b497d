#include "server/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <climits>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

constexpr std::size_t kMostRegions = 1024;

bool lies_within(std::uint64_t position, std::uint64_t length, std::uint64_t size) {
  return position <= size && length <= size - position;
}

// A key is a name under /dev/shm, never a path.
Descriptor open_object(const std::string& key) {
  const std::string_view name = std::string_view(key).substr(key.starts_with('/') ? 1 : 0);
  if (name.empty() || name.size() > NAME_MAX || name.starts_with('.') ||
      name.find('/') != std::string::npos || printable(name) != name) {
    fail("{} is not a shared memory key; write it like /input0", quote(key));
  }
  Descriptor object(shm_open(key.c_str(), O_RDWR | O_NONBLOCK, 0));
  if (!object && errno == EACCES) {
    fail(
        "the daemon's user, number {}, may not read and write the shared memory {}; give it access, as with "
        "`setfacl -m u:{}:rw /dev/shm/NAME`, or run the daemon as your user",
        geteuid(), quote(key), geteuid());
  }
  if (!object) fail("cannot open the shared memory {}: {}", quote(key), system_error_text());
  return object;
}

template <typename Byte, typename Transfer>
void transfer_all(const SharedRegion& region, std::uint64_t position, std::span<Byte> bytes,
                  Transfer transfer) {
  region.require_range(position, bytes.size());
  for (auto at = static_cast<off_t>(region.offset + position); !bytes.empty();) {
    const ssize_t count = transfer(region.object.get(), bytes.data(), bytes.size(), at);
    if (count <= 0)
      fail("cannot use region {}: {}", quote(region.name), count < 0 ? system_error_text() : "it has shrunk");
    bytes = bytes.subspan(count);
    at += count;
  }
}

}  // namespace

void SharedRegion::open() {
  object = open_object(key);
  struct stat status{};
  if (fstat(object.get(), &status) != 0)
    fail("cannot open the shared memory {}: {}", quote(key), system_error_text());
  owner = status.st_uid;
  require_range(0, size);
}

void SharedRegion::require_range(std::uint64_t position, std::uint64_t length) const {
  if (!lies_within(position, length, size))
    fail("{} bytes at offset {} do not fit region {}, which has {}", length, position, quote(name), size);
  struct stat status{};
  if (fstat(object.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      !lies_within(offset, size, status.st_size)) {
    fail("region {} needs {} bytes at offset {}, but {} has {}", quote(name), size, offset, quote(key),
         status.st_size);
  }
}

void SharedRegion::read(std::uint64_t position, std::span<std::byte> bytes) const {
  transfer_all(*this, position, bytes, pread);
}

void SharedRegion::write(std::uint64_t position, std::span<const std::byte> bytes) const {
  transfer_all(*this, position, bytes, pwrite);
}

void SharedMemory::add(SharedRegion region) {
  if (region.name.empty() || region.name.size() > NAME_MAX)
    fail("a region's name needs 1 to {} bytes", NAME_MAX);
  const Lock lock(mutex_);
  if (regions_.contains(region.name)) {
    fail(ErrorCode::kAlreadyExists, "region {} is registered already; unregister it first",
         quote(region.name));
  }
  if (regions_.size() == kMostRegions) {
    fail(ErrorCode::kOverloaded, "{} regions are registered, which is the limit; unregister some",
         kMostRegions);
  }
  Region& added = regions_[region.name];
  added = std::make_shared<const SharedRegion>(std::move(region));
}

void SharedMemory::remove(const std::string& name) {
  const Lock lock(mutex_);
  std::erase_if(regions_, [&](const auto& entry) { return name.empty() || entry.first == name; });
}

std::vector<SharedMemory::Region> SharedMemory::list(const std::string& name) const {
  if (!name.empty()) return {find(name)};
  const Lock lock(mutex_);
  std::vector<Region> all;
  for (const auto& [key, region] : regions_) all.push_back(region);
  return all;
}

SharedMemory::Region SharedMemory::find(const std::string& name) const {
  const Lock lock(mutex_);
  const auto found = regions_.find(name);
  if (found == regions_.end()) fail("no shared memory region is named {}; register it first", quote(name));
  return found->second;
}

}  // namespace sluice
