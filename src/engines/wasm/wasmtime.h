#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

// The part of wasmtime's C API that Sluice calls. Its makers' wheel has no headers, so these layouts are
// those of the one release that the Makefile pins and the packages ship.
namespace sluice::wasm::api {

struct Config;
struct Engine;
struct Module;
struct Linker;
struct LinkedModule;  // wasmtime_instance_pre_t
struct Store;
struct Context;
struct Caller;
struct Error;
struct Trap;
struct ValueType;
struct FunctionType;

using Handle = std::array<std::uint64_t, 3>;  // room for an instance, a function, a table or a memory

struct Export {
  std::uint8_t kind = 0;
  Handle handle{};
};

enum class Type : std::uint8_t { kI32, kI64, kF32, kF64, kFunction = 5 };

struct Value {
  Type type = Type::kI32;
  Handle bits{};
};

using RawValue = std::array<std::byte, 16>;

template <typename Item>
struct Vector {
  std::size_t size = 0;
  Item* data = nullptr;
};

// It finds its arguments in `values`, and leaves its result there.
using HostFunction = Trap* (*)(void* data, Caller* caller, RawValue* values, std::size_t count);
using EpochCallback = Error* (*)(Context * context, void* data, std::uint64_t* ticks, std::uint8_t* kind);
using Finalizer = void (*)(void* data);

// Converts to whichever function pointer it initialises.
class Symbol {
 public:
  explicit Symbol(const char* name);

  template <typename Function>
  operator Function*() const {  // NOLINT(google-explicit-constructor)
    return reinterpret_cast<Function*>(address_);
  }

 private:
  void* address_;
};

struct Functions {
  template <typename Signature>
  using Of = Signature* const;

  Of<Config*()> new_config = Symbol("wasm_config_new");
  Of<Engine*(Config*)> new_engine = Symbol("wasm_engine_new_with_config");
  Of<void(Engine*)> increment_epoch = Symbol("wasmtime_engine_increment_epoch");

  Of<Error*(Engine*, const char*, std::size_t, Module**)> new_module = Symbol("wasmtime_module_new");
  Of<void(Module*)> delete_module = Symbol("wasmtime_module_delete");

  Of<ValueType*(Type)> new_value_type = Symbol("wasm_valtype_new");
  Of<void(Vector<ValueType*>*, std::size_t, ValueType* const*)> new_value_types =
      Symbol("wasm_valtype_vec_new");
  Of<FunctionType*(Vector<ValueType*>*, Vector<ValueType*>*)> new_function_type = Symbol("wasm_functype_new");
  Of<void(FunctionType*)> delete_function_type = Symbol("wasm_functype_delete");

  Of<Linker*(Engine*)> new_linker = Symbol("wasmtime_linker_new");
  Of<void(Linker*)> delete_linker = Symbol("wasmtime_linker_delete");
  Of<Error*(Linker*, const char*, std::size_t, const char*, std::size_t, const FunctionType*, HostFunction,
            void*, Finalizer)>
      define_function = Symbol("wasmtime_linker_define_func_unchecked");
  Of<Error*(Linker*, const Module*)> define_rest_as_traps =
      Symbol("wasmtime_linker_define_unknown_imports_as_traps");
  Of<Error*(Linker*, const Module*, LinkedModule**)> link = Symbol("wasmtime_linker_instantiate_pre");
  Of<void(LinkedModule*)> delete_linked_module = Symbol("wasmtime_instance_pre_delete");

  Of<Store*(Engine*, void*, Finalizer)> new_store = Symbol("wasmtime_store_new");
  Of<void(Store*)> delete_store = Symbol("wasmtime_store_delete");
  Of<Context*(Store*)> context_of_store = Symbol("wasmtime_store_context");
  Of<Context*(Caller*)> context_of_caller = Symbol("wasmtime_caller_context");
  Of<void*(const Context*)> data_of = Symbol("wasmtime_context_get_data");
  Of<void(Context*, std::uint64_t)> set_epoch_deadline = Symbol("wasmtime_context_set_epoch_deadline");
  Of<void(Store*, EpochCallback, void*, Finalizer)> on_epoch =
      Symbol("wasmtime_store_epoch_deadline_callback");

  Of<Error*(const LinkedModule*, Context*, Handle*, Trap**)> instantiate =
      Symbol("wasmtime_instance_pre_instantiate");
  Of<bool(Context*, const Handle*, const char*, std::size_t, Export*)> find_export =
      Symbol("wasmtime_instance_export_get");
  Of<Error*(Context*, const Handle*, const Value*, std::size_t, Value*, std::size_t, Trap**)> call =
      Symbol("wasmtime_func_call");
  Of<bool(Context*, const Handle*, std::uint64_t, Value*)> table_entry = Symbol("wasmtime_table_get");
  Of<std::byte*(const Context*, const Handle*)> memory_data = Symbol("wasmtime_memory_data");
  Of<std::size_t(const Context*, const Handle*)> memory_size = Symbol("wasmtime_memory_data_size");
  Of<Error*(Context*, const Handle*, std::uint64_t, std::uint64_t*)> grow_memory =
      Symbol("wasmtime_memory_grow");

  Of<Error*(const char*)> new_error = Symbol("wasmtime_error_new");
  Of<void(const Error*, Vector<char>*)> message_of_error = Symbol("wasmtime_error_message");
  Of<void(Error*)> delete_error = Symbol("wasmtime_error_delete");
  Of<Trap*(const char*, std::size_t)> new_trap = Symbol("wasmtime_trap_new");
  Of<void(const Trap*, Vector<char>*)> message_of_trap = Symbol("wasm_trap_message");
  Of<void(Trap*)> delete_trap = Symbol("wasm_trap_delete");
  Of<void(Vector<char>*)> delete_text = Symbol("wasm_byte_vec_delete");
};

// The first call loads the library for good, or throws. Any thread may call these.
const Functions& wasmtime();
Engine* engine();

// Throws the cause of whichever is not null, and frees it.
void check(Error* error, Trap* trap = nullptr);

// While one lives, the engine's epoch advances about every 10 ms, so running code calls its EpochCallback.
class Ticking {
 public:
  Ticking();
  ~Ticking();
  Ticking(const Ticking&) = delete;
  Ticking& operator=(const Ticking&) = delete;
};

}  // namespace sluice::wasm::api
