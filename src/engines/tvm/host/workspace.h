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

  // False if it is not one of ours.
  bool free(const void* buffer);

  // A kernel that fails returns without freeing.
  void free_all() { blocks_.clear(); }

 private:
  struct Block {
    std::byte* start;                       // null once freed
    std::size_t end;                        // the height of the stack with it
    std::shared_ptr<std::byte> own_memory;  // while the stack is too small for it
  };

  std::vector<Block> blocks_;
  std::shared_ptr<std::byte> stack_;
  std::size_t capacity_ = 0;
  std::size_t most_needed_ = 0;
};

}  // namespace sluice::tvm
