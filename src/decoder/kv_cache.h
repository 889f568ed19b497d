#pragma once

#include <unordered_map>

#include "base/clock.h"
#include "generation/step.h"

namespace sluice {

// The caches of one replica of a stage. Sequences that are decoded together lie in the rows of one block, so
// a step copies nothing unless a sequence has joined or changed its row. One thread at a time calls it.
class KvCache {
 public:
  enum class Layout : std::uint8_t {
    kInPlace,    // rows start at 0, in blocks with room to grow, of which only the used pages are resident
    kFromStart,  // rows start at 0, and a step's outputs are the next block
    kToEnd,      // likewise, but rows are padded on the left
  };

  struct Limits {
    std::uint64_t max_bytes = 0;  // beyond that, the caches that were used longest ago go
    Clock::duration idle_time{};
  };

  KvCache(const std::vector<TensorSpec>& specs, Layout layout, Limits limits);

  // The step's cache inputs, in the order of the specs. Throws unless each row continues its cache exactly.
  std::vector<Tensor> lend(std::span<const StepRow> rows);

  // After the step has succeeded.
  void keep(std::span<const StepRow> rows, std::vector<Tensor> outputs);

  void drop(std::uint64_t cache);

  std::uint64_t bytes() const { return tokens_ * token_bytes_; }

 private:
  struct Part {
    DataType type;
    std::int64_t heads;
    std::int64_t size;
  };

  // Tensors of [rows, heads, width, size].
  struct Block {
    std::vector<Tensor> parts;
    std::int64_t width = 0;
    std::vector<bool> taken;  // by row
  };

  struct Entry {
    std::shared_ptr<Block> block;
    std::size_t row = 0;
    std::int64_t length = 0;
    Clock::time_point used;
  };

  std::vector<Entry*> find(std::span<const StepRow> rows);
  void make_room(std::span<const StepRow> rows);
  std::shared_ptr<Block> new_block(std::size_t rows, std::int64_t width) const;
  std::shared_ptr<Block> block_for(const std::vector<Entry*>& entries, std::int64_t width) const;
  std::vector<Tensor> lend_in_place(const std::vector<Entry*>& entries, std::int64_t width);
  std::span<std::byte> row_of(const Block& block, std::size_t part, std::size_t row) const;
  void copy(const Entry& entry, std::size_t part, const Block& to, std::size_t row) const;

  std::vector<Part> parts_;
  const Layout layout_;
  const Limits limits_;
  std::uint64_t token_bytes_ = 0;
  std::uint64_t tokens_ = 0;
  std::unordered_map<std::uint64_t, Entry> entries_;
};

}  // namespace sluice
