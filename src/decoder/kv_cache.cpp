#include "decoder/kv_cache.h"

#include <bit>
#include <cstring>
#include <ranges>

#include "platform/pages.h"

namespace sluice {
namespace {

constexpr std::size_t kWidthStep = 256;
constexpr std::size_t kLeastSharedRows = 8;

}  // namespace

KvCache::KvCache(const std::vector<TensorSpec>& specs, Layout layout, Limits limits)
    : layout_(layout), limits_(limits) {
  for (const TensorSpec& spec : specs) {
    token_bytes_ += token_bytes_of(spec);
    const std::vector<Dim> dims = spec.dims.value_or(std::vector<Dim>());
    parts_.push_back({spec.type, dims[1].size, dims[3].size});
  }
}

std::vector<KvCache::Entry*> KvCache::find(std::span<const StepRow> rows) {
  std::vector<Entry*> found;
  for (const StepRow& row : rows) {
    if (row.past == 0 && rows.size() == 1) {
      drop(row.cache);
      entries_[row.cache];
    }
    const auto entry = entries_.find(row.cache);
    if (entry == entries_.end() || entry->second.length != row.past ||
        std::ranges::count(found, &entry->second) > 0 || (row.past == 0 && rows.size() > 1))
      fail("a sequence's cache is not here, or has missed a step");
    found.emplace_back(&entry->second)->used = Clock::now();
  }
  return found;
}

// The generator rebuilds a cache that it still wanted.
void KvCache::make_room(std::span<const StepRow> rows) {
  const std::uint64_t more = rows.size() * rows.front().count;
  while (entries_.size() > rows.size()) {
    const auto oldest = std::ranges::min_element(entries_, {}, [&](const auto& each) {
      return std::pair(std::ranges::count(rows, each.first, &StepRow::cache), each.second.used);
    });
    if ((tokens_ + more) * token_bytes_ <= limits_.max_bytes &&
        Clock::now() - oldest->second.used < limits_.idle_time)
      return;
    drop(oldest->first);
  }
  if ((tokens_ + more) * token_bytes_ > limits_.max_bytes)
    fail(ErrorCode::kTooLarge, "its cache would pass that host's `max_state` of {}",
         format_bytes(limits_.max_bytes));
}

std::vector<Tensor> KvCache::lend(std::span<const StepRow> rows) {
  if (parts_.empty()) return {};
  const std::vector<Entry*> entries = find(rows);
  make_room(rows);
  if (layout_ == Layout::kInPlace) {
    const auto length_of = [](const StepRow& row) { return std::max(row.expected, row.past + row.count); };
    return lend_in_place(entries, std::ranges::max(rows | std::views::transform(length_of)));
  }

  const std::shared_ptr<Block>& last = entries.front()->block;
  bool is_unchanged = last && last->taken.size() == rows.size();
  for (std::size_t row = 0; row < rows.size(); ++row)
    is_unchanged &= entries[row]->block == last && entries[row]->row == row;
  if (is_unchanged) return last->parts;
  const std::shared_ptr<Block> block =
      new_block(rows.size(), std::ranges::max(rows, {}, &StepRow::past).past);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t part = 0; part < parts_.size(); ++part) copy(*entries[row], part, *block, row);
  }
  return block->parts;
}

// A block that some of them lie in, and whose first rows hold no other cache. Null if there is none.
std::shared_ptr<KvCache::Block> KvCache::block_for(const std::vector<Entry*>& entries,
                                                   std::int64_t width) const {
  for (const Entry* candidate : entries) {
    const std::shared_ptr<Block>& block = candidate->block;
    bool will_do = block && block->width >= width && block->taken.size() >= entries.size();
    for (std::size_t row = 0; will_do && row < entries.size(); ++row)
      will_do = !block->taken[row] || (entries[row]->block == block && entries[row]->row == row);
    if (will_do) return block;
  }
  return nullptr;
}

std::vector<Tensor> KvCache::lend_in_place(const std::vector<Entry*>& entries, std::int64_t width) {
  const Entry& first = *entries.front();
  const bool stays = entries.size() == 1 && first.block && first.block->width >= width;  // any row will do
  std::shared_ptr<Block> block = stays ? first.block : block_for(entries, width);
  if (!block) {
    block = new_block(entries.size() > 1 ? std::max(kLeastSharedRows, std::bit_ceil(entries.size())) : 1,
                      static_cast<std::int64_t>(round_up(width + (width / 4), kWidthStep)));
  }
  for (std::size_t row = 0; !stays && row < entries.size(); ++row) {
    Entry& entry = *entries[row];
    if (entry.block == block && entry.row == row) continue;
    for (std::size_t part = 0; entry.block && part < parts_.size(); ++part) {
      copy(entry, part, *block, row);
      release_pages(row_of(*entry.block, part, entry.row));
    }
    if (entry.block) entry.block->taken[entry.row] = false;
    entry.block = block;
    entry.row = row;
    block->taken[row] = true;
  }

  std::vector<Tensor> views;
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    views.emplace_back(
        parts_[part].type, Shape{std::ssize(entries), parts_[part].heads, block->width, parts_[part].size},
        std::shared_ptr<void>(block->parts[part].data(), row_of(*block, part, first.row).data()));
  }
  return views;
}

void KvCache::keep(std::span<const StepRow> rows, std::vector<Tensor> outputs) {
  if (parts_.empty()) return;
  std::shared_ptr<Block> block;
  if (layout_ != Layout::kInPlace) {
    const std::int64_t width = std::ranges::max(rows, {}, &StepRow::past).past + rows.front().count;
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const Shape shape{std::ssize(rows), parts_[part].heads, width, parts_[part].size};
      if (outputs[part].shape() != shape || outputs[part].type() != parts_[part].type)
        fail("the model gave a cache of {}, and not of {}", format_shape(outputs[part].shape()),
             format_shape(shape));
    }
    block = std::make_shared<Block>(std::move(outputs), width, std::vector(rows.size(), true));
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    Entry& entry = entries_.at(rows[row].cache);
    entry.length += rows[row].count;
    tokens_ += rows[row].count;
    if (block) entry = {block, row, entry.length, entry.used};
  }
}

void KvCache::drop(std::uint64_t cache) {
  auto dropped = entries_.extract(cache);
  if (!dropped) return;
  Entry& entry = dropped.mapped();
  tokens_ -= entry.length;
  if (layout_ != Layout::kInPlace || !entry.block || entry.block.use_count() == 1) return;
  for (std::size_t part = 0; part < parts_.size(); ++part)
    release_pages(row_of(*entry.block, part, entry.row));
  entry.block->taken[entry.row] = false;
}

// It is all zeros, so padding is never NaN.
std::shared_ptr<KvCache::Block> KvCache::new_block(std::size_t rows, std::int64_t width) const {
  auto block = std::make_shared<Block>(Block{.width = width, .taken = std::vector(rows, false)});
  const std::shared_ptr<std::byte> pages = reserve_pages(rows * width * token_bytes_);
  std::byte* next = pages.get();
  for (const Part& part : parts_) {
    const Shape shape{static_cast<std::int64_t>(rows), part.heads, width, part.size};
    next += block->parts.emplace_back(part.type, shape, std::shared_ptr<void>(pages, next)).byte_count();
  }
  return block;
}

std::span<std::byte> KvCache::row_of(const Block& block, std::size_t part, std::size_t row) const {
  const std::size_t size = parts_[part].heads * block.width * parts_[part].size * size_of(parts_[part].type);
  return block.parts[part].bytes().subspan(row * size, size);
}

void KvCache::copy(const Entry& entry, std::size_t part, const Block& to, std::size_t row) const {
  const std::size_t position = parts_[part].size * size_of(parts_[part].type);
  const auto start_in = [&](const Block& block, std::size_t own_row, std::int64_t head) {
    const std::int64_t padding = layout_ == Layout::kToEnd ? block.width - entry.length : 0;
    return &row_of(block, part, own_row)[((head * block.width) + padding) * position];
  };
  for (std::int64_t head = 0; entry.length > 0 && head < parts_[part].heads; ++head)
    std::memcpy(start_in(to, row, head), start_in(*entry.block, entry.row, head), entry.length * position);
}

}  // namespace sluice
