#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/mutex.h"

namespace sluice {

// A window on a client's POSIX shared memory. It is read and written through its descriptor and never mapped,
// so a client that shrinks or changes it can harm only its own request.
struct SharedRegion {
  std::string name;
  std::string key;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Descriptor object;
  uid_t owner = 0;

  void open();  // sets those two, from the key

  // Positions are within the window. Throws unless the bytes lie in the window and in the object.
  void read(std::uint64_t position, std::span<std::byte> bytes) const;
  void write(std::uint64_t position, std::span<const std::byte> bytes) const;

  void require_range(std::uint64_t position, std::uint64_t length) const;
};

// The registered regions. Thread-safe. A region outlives its registration while a request holds it.
class SharedMemory {
 public:
  using Region = std::shared_ptr<const SharedRegion>;

  void add(SharedRegion region);  // it must be open

  void remove(const std::string& name);                     // an empty name removes all
  std::vector<Region> list(const std::string& name) const;  // an empty name lists all

  Region find(const std::string& name) const;

 private:
  mutable Mutex mutex_;
  std::map<std::string, Region> regions_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
