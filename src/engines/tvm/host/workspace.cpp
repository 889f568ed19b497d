#include "engines/tvm/host/workspace.h"

#include <algorithm>
#include <ranges>

#include "engines/tvm/host/abi.h"
#include "platform/pages.h"

namespace sluice::tvm {

Workspace& Workspace::of_this_thread() {
  thread_local Workspace workspace;
  return workspace;
}

void* Workspace::allocate(std::size_t bytes) {
  if (blocks_.empty() && capacity_ < most_needed_) {
    stack_ = allocate_pages(most_needed_);
    capacity_ = most_needed_;
  }
  const std::size_t begin = blocks_.empty() ? 0 : blocks_.back().end;
  Block block{.start = nullptr, .end = begin + round_up(std::max<std::size_t>(bytes, 1), kAlignment)};
  if (block.end > capacity_) block.own_memory = allocate_pages(bytes);
  block.start = block.own_memory ? block.own_memory.get() : stack_.get() + begin;
  most_needed_ = std::max(most_needed_, block.end);
  return blocks_.emplace_back(std::move(block)).start;
}

bool Workspace::free(const void* buffer) {
  const auto newest_first = blocks_ | std::views::reverse;
  const auto block = std::ranges::find(newest_first, buffer, &Block::start);
  if (buffer == nullptr || block == newest_first.end()) return false;
  block->start = nullptr;
  while (!blocks_.empty() && blocks_.back().start == nullptr) blocks_.pop_back();
  return true;
}

}  // namespace sluice::tvm
