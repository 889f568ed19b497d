#include "engines/wasm/instance.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "platform/pages.h"

namespace sluice::wasm {
namespace {

using api::wasmtime;

constexpr std::uint64_t kGuestPage = 64 << 10;
constexpr std::uint64_t kMostGuestBytes = std::uint64_t{4} << 30U;
constexpr std::size_t kLongestGuestText = 2048;
constexpr std::size_t kMostArguments = 6;

}  // namespace

Instance::Instance(const Module& module, const RunContext& context)
    : run_(context),
      store_(wasmtime().new_store(api::engine(), this, nullptr), wasmtime().delete_store),
      context_(wasmtime().context_of_store(store_.get())) {
  wasmtime().on_epoch(store_.get(), on_tick, this, nullptr);
  wasmtime().set_epoch_deadline(context_, 1);
  api::Trap* trap = nullptr;
  api::Error* const error = wasmtime().instantiate(module.linked(), context_, &instance_, &trap);
  check(error, trap);
  memory_ = exported(kMemoryExport);
}

api::Error* Instance::on_tick(api::Context* /*context*/, void* self, std::uint64_t* ticks,
                              std::uint8_t* /*kind*/) {
  auto& instance = *static_cast<Instance*>(self);
  *ticks = 1;
  try {
    if (instance.run_.stop.stop_requested()) throw nobody_waits();
    if (const Clock::duration taken = Clock::now() - instance.began_; taken > instance.run_.stuck_after) {
      fail(ErrorCode::kInternal, "it was stuck for {:.0f} s; if it needs longer, raise `stuck_after`",
           seconds_of(taken));
    }
    return nullptr;
  } catch (...) {
    instance.keep_failure();
    return wasmtime().new_error("");
  }
}

void Instance::check(api::Error* error, api::Trap* trap) {
  try {
    api::check(error, trap);
  } catch (const Error&) {
    if (failure_) std::rethrow_exception(failure_);
    throw;
  }
}

api::Handle Instance::exported(std::string_view name) const {
  api::Export found;
  if (!wasmtime().find_export(context_, &instance_, name.data(), name.size(), &found))
    fail("it does not export {}", quote(name));
  return found.handle;
}

const api::Handle& Instance::memory() const {
  if (!memory_) fail("its start function calls TVM's runtime; link it with --no-entry");
  return *memory_;
}

std::int32_t Instance::call(const api::Handle& function, std::initializer_list<std::uint32_t> arguments) {
  std::array<api::Value, kMostArguments> values;
  std::ranges::transform(arguments, values.begin(),
                         [](std::uint32_t bits) { return api::Value{.bits = {bits}}; });
  api::Value result;
  api::Trap* trap = nullptr;
  api::Error* const error =
      wasmtime().call(context_, &function, values.data(), arguments.size(), &result, 1, &trap);
  check(error, trap);
  return static_cast<std::int32_t>(result.bits[0]);
}

std::int32_t Instance::call_export(std::string_view name, std::initializer_list<std::uint32_t> arguments) {
  return call(exported(name), arguments);
}

std::int32_t Instance::call_pointer(Address function, std::initializer_list<std::uint32_t> arguments) {
  memory();  // a start function has no exports yet
  const api::Handle table = exported(kTableExport);
  api::Value entry;
  if (!wasmtime().table_entry(context_, &table, function, &entry) || entry.type != api::Type::kFunction ||
      entry.bits[0] == 0)
    fail("it calls a null function");
  return call(entry.bits, arguments);
}

Address Instance::grow(std::uint64_t bytes) {
  if (bytes >= kMostGuestBytes - memory_bytes())
    fail("it needs more than the 4 GiB that wasm32 can address; cut it into stages");
  std::uint64_t pages_before = 0;
  with_context("its memory cannot grow; link it without --max-memory", [&] {
    api::check(
        wasmtime().grow_memory(context_, &memory(), round_up(bytes, kGuestPage) / kGuestPage, &pages_before));
  });
  return static_cast<Address>(pages_before * kGuestPage);
}

Address Instance::allocate_workspace(std::uint64_t bytes) {
  Workspace* best = nullptr;
  for (Workspace& block : workspaces_) {
    if (!block.in_use && block.bytes >= bytes && (best == nullptr || block.bytes < best->bytes))
      best = &block;
  }
  if (best == nullptr) {
    bytes = std::max(bytes, kGuestPage);
    best = &workspaces_.emplace_back(Workspace{grow(bytes), bytes});
  }
  best->in_use = true;
  return best->address;
}

void Instance::free_workspace(Address address) {
  const auto block = std::ranges::find(workspaces_, address, &Workspace::address);
  if (block == workspaces_.end() || !std::exchange(block->in_use, false))
    fail("it frees a workspace that it does not hold");
}

std::span<std::byte> Instance::bytes_at(std::uint64_t address, std::uint64_t size) const {
  const std::uint64_t end = memory_bytes();
  if (address > end || size > end - address) fail("wasm trap: out of bounds memory access");
  return {wasmtime().memory_data(context_, &memory()) + address, size};
}

std::string Instance::text_at(Address address) const {
  const std::uint64_t end = memory_bytes();
  const std::string_view text = as_text(bytes_at(address, std::min(kLongestGuestText, end - address)));
  return std::string(text.substr(0, text.find('\0')));
}

}  // namespace sluice::wasm
