#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace sluice::tvm {

// Kernels' temporary buffers. They are nearly always freed in reverse order, so they come off a stack, which
// keeps them in the cache. The stack grows to the most that was ever needed, and then nothing is allocated.
class Workspace {
 public:
  static Workspace& of_this_thread();

  void* allocate(std::size_t bytes);

  // Returns false unless `buffer` is a live allocation of this workspace.
  bool free(const void* buffer);

  // Reclaims every buffer, since a kernel that fails returns without freeing.
  void free_all() { blocks_.clear(); }

 private:
  struct Block {
    std::byte* start;                       // null once freed
    std::size_t end;                        // the stack's height, this block included
    std::shared_ptr<std::byte> own_memory;  // set if the block did not fit the stack
  };

  std::vector<Block> blocks_;
  std::shared_ptr<std::byte> stack_;
  std::size_t capacity_ = 0;
  std::size_t most_needed_ = 0;
};

}  // namespace sluice::tvm
