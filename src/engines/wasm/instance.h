#pragma once

#include <cstring>
#include <exception>
#include <span>

#include "engines/wasm/module.h"
#include "scheduler/executor.h"

namespace sluice::wasm {

using Address = std::uint32_t;  // in the guest's memory

// TVM's DLTensor, as wasm32 lays it out.
struct GuestTensor {
  Address data = 0;
  DLDevice device{kDLCPU, 0};
  std::int32_t rank = 0;
  DLDataType type{};
  Address shape = 0;
  Address strides = 0;
  std::uint32_t padding = 0;
  std::uint64_t byte_offset = 0;
};
static_assert(sizeof(GuestTensor) == 40);

// A module's memory, table and globals, for one run on one thread. No request can read what another left,
// because each gets a new instance. The guest is not trusted: every address that it gives is checked.
class Instance {
 public:
  // Both must outlive it. Its code traps soon after the context asks for a stop, or finds it stuck.
  Instance(const Module& module, const RunContext& context);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  // Call a function that takes and returns 32-bit integers. They throw if it traps.
  std::int32_t call_export(std::string_view name, std::initializer_list<std::uint32_t> arguments);
  std::int32_t call_pointer(Address function, std::initializer_list<std::uint32_t> arguments);

  // New pages of zeros. The guest's memory never moves.
  Address grow(std::uint64_t bytes);
  std::uint64_t memory_bytes() const { return api::wasmtime().memory_size(context_, &memory()); }

  Address allocate_workspace(std::uint64_t bytes);
  void free_workspace(Address address);

  std::span<std::byte> bytes_at(std::uint64_t address, std::uint64_t size) const;
  std::string text_at(Address address) const;

  template <typename Plain>
  Plain read(std::uint64_t address) const {
    Plain value;
    std::memcpy(&value, bytes_at(address, sizeof value).data(), sizeof value);
    return value;
  }

  template <typename Plain>
  void write(std::uint64_t address, const Plain& value) {
    std::memcpy(bytes_at(address, sizeof value).data(), &value, sizeof value);
  }

  // No exception may pass through the guest. A callback keeps its own here, and traps.
  void keep_failure() { failure_ = std::current_exception(); }

  std::string& last_error() { return last_error_; }  // a kernel's, which returned a failure

 private:
  struct Workspace {
    Address address = 0;
    std::uint64_t bytes = 0;
    bool in_use = true;
  };

  static api::Error* on_tick(api::Context* context, void* self, std::uint64_t* ticks, std::uint8_t* kind);

  api::Handle exported(std::string_view name) const;
  const api::Handle& memory() const;
  std::int32_t call(const api::Handle& function, std::initializer_list<std::uint32_t> arguments);
  void check(api::Error* error, api::Trap* trap);

  const RunContext& run_;
  const Clock::time_point began_ = Clock::now();
  const api::Ticking ticking_;
  std::unique_ptr<api::Store, void (*)(api::Store*)> store_;
  api::Context* context_;
  api::Handle instance_{};
  std::optional<api::Handle> memory_;  // nothing while a start function runs
  std::vector<Workspace> workspaces_;
  std::exception_ptr failure_;
  std::string last_error_;
};

}  // namespace sluice::wasm
