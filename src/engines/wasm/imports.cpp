#include "engines/wasm/imports.h"

#include <bit>
#include <cmath>
#include <deque>

#include "base/text.h"
#include "engines/tvm/host/sorting.h"
#include "engines/wasm/instance.h"
#include "formats/tvm/element_type.h"

namespace sluice::wasm {
namespace {

using Word = std::uint32_t;

template <typename Number>
constexpr api::Type wasm_type_of() {
  if (std::is_floating_point_v<Number>) return sizeof(Number) == 4 ? api::Type::kF32 : api::Type::kF64;
  return sizeof(Number) == 4 ? api::Type::kI32 : api::Type::kI64;
}

template <typename Number>
Number load(const api::RawValue& value) {
  Number number;
  std::memcpy(&number, value.data(), sizeof number);
  return number;
}

struct Import {
  std::vector<api::Type> parameters;
  std::vector<api::Type> results;
  api::HostFunction call = nullptr;
  void* data = nullptr;
};

template <typename Result, typename... Parameters>
Import typed_import(api::HostFunction call, void* data) {
  Import import{{wasm_type_of<Parameters>()...}, {}, call, data};
  if constexpr (!std::is_void_v<Result>) import.results = {wasm_type_of<Result>()};
  return import;
}

template <typename Result, typename... Parameters, typename Function>
void apply_to_values(const Function& function, api::RawValue* values) {
  const auto call = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return function(load<Parameters>(values[kIndex])...);
  };
  if constexpr (std::is_void_v<Result>) {
    call(std::index_sequence_for<Parameters...>());
  } else {
    const Result result = call(std::index_sequence_for<Parameters...>());
    std::memcpy(values, &result, sizeof result);
  }
}

// A function of numbers alone.
template <typename Result, typename... Parameters>
Import pure(Result (*function)(Parameters...)) {
  const api::HostFunction call = [](void* data, api::Caller*, api::RawValue* values,
                                    std::size_t) -> api::Trap* {
    apply_to_values<Result, Parameters...>(reinterpret_cast<decltype(function)>(data), values);
    return nullptr;
  };
  return typed_import<Result, Parameters...>(call, reinterpret_cast<void*>(function));
}

// A function that works on its caller's instance, and may throw.
template <typename Result, typename... Parameters>
Import service(Result (*function)(Instance&, Parameters...)) {
  const api::HostFunction call = [](void* data, api::Caller* caller, api::RawValue* values,
                                    std::size_t) -> api::Trap* {
    const api::Functions& wasmtime = api::wasmtime();
    auto& guest = *static_cast<Instance*>(wasmtime.data_of(wasmtime.context_of_caller(caller)));
    try {
      apply_to_values<Result, Parameters...>(
          [&](Parameters... given) { return reinterpret_cast<decltype(function)>(data)(guest, given...); },
          values);
      return nullptr;
    } catch (...) {
      guest.keep_failure();
      return wasmtime.new_trap("", 0);
    }
  };
  return typed_import<Result, Parameters...>(call, reinterpret_cast<void*>(function));
}

void set_last_error(Instance& guest, Address message) {
  guest.last_error() = guest.text_at(message);
}

Address allocate_workspace(Instance& guest, Word /*device*/, Word /*id*/, std::uint64_t bytes, Word /*code*/,
                           Word /*bits*/) {
  return guest.allocate_workspace(bytes);
}

Word free_workspace(Instance& guest, Word /*device*/, Word /*id*/, Address buffer) {
  guest.free_workspace(buffer);
  return 0;
}

// An instance has one thread, so a loop is one task, and a barrier has nobody to wait for.
std::int32_t launch_tasks(Instance& guest, Address task, Address closure, Word /*task_count*/) {
  constexpr std::array<Word, 2> kGroupOfOne{0, 1};  // the barrier's handle, and the count
  const Address group = guest.allocate_workspace(sizeof kGroupOfOne);
  guest.write(group, kGroupOfOne);
  const std::int32_t status = guest.call_pointer(task, {0, group, closure});
  guest.free_workspace(group);
  return status;
}

Word do_nothing(Word /*first*/, Word /*second*/) {
  return 0;
}

// The handle is the address of the name.
Word find_function(Instance& guest, Address /*module*/, Address name, Address handle) {
  guest.write(handle, name);
  return 0;
}

// A call's arguments, with pointers of the host in place of addresses that have been checked.
class HostArguments {
 public:
  explicit HostArguments(const Instance& guest) : guest_(guest) {}

  void add(std::int64_t bits, int code) {
    tvm::Value& value = values_.emplace_back(tvm::Value{.integer = bits});
    const auto address = static_cast<Address>(bits);
    codes_.push_back(code);
    if (code == tvm::kTextCode) value.text = texts_.emplace_back(guest_.text_at(address)).c_str();
    if (code == tvm::kTensorCode || code == tvm::kArrayCode) value.pointer = tensor_at(address);
  }

  tvm::Call call() const { return {values_, codes_.data()}; }

 private:
  DLTensor* tensor_at(Address address) {
    const auto given = guest_.read<GuestTensor>(address);
    if (given.rank < 0 || std::cmp_greater(given.rank, kMaxRank)) fail("it passes a damaged tensor");
    Shape& shape = shapes_.emplace_back();
    for (std::int32_t axis = 0; axis < given.rank; ++axis)
      shape.push_back(guest_.read<std::int64_t>(given.shape + (axis * sizeof(std::int64_t))));
    const std::size_t element_size = size_of(tvm::data_type_of(given.type));
    if (given.data % element_size != 0) fail("it passes a tensor that is not aligned");
    return &tensors_.emplace_back(
        DLTensor{.data = guest_.bytes_at(given.data, element_count(shape) * element_size).data(),
                 .device = {kDLCPU, 0},
                 .ndim = given.rank,
                 .dtype = given.type,
                 .shape = shape.data()});
  }

  const Instance& guest_;
  std::vector<tvm::Value> values_;
  std::vector<int> codes_;
  std::deque<std::string> texts_;
  std::deque<Shape> shapes_;
  std::deque<DLTensor> tensors_;
};

Word call_function(Instance& guest, Address handle, Address values, Address codes, Word count,
                   Address /*result*/, Address result_code) {
  constexpr Word kMostSortArguments = 8;
  const std::string name = guest.text_at(handle);
  const tvm::HostFunction* const function = tvm::find_sort(name);
  if (function == nullptr || count > kMostSortArguments)
    fail("it calls {}, which Sluice does not supply; compile without that library", quote(name));
  HostArguments arguments(guest);
  for (std::size_t i = 0; i < count; ++i)
    arguments.add(guest.read<std::int64_t>(values + (i * sizeof(tvm::Value))),
                  guest.read<int>(codes + (i * sizeof(int))));
  (*function)(arguments.call());
  guest.write(result_code, tvm::kNullCode);
  return 0;
}

Address move_bytes(Instance& guest, Address to, Address from, Word size) {
  std::memmove(guest.bytes_at(to, size).data(), guest.bytes_at(from, size).data(), size);
  return to;
}

Address fill_bytes(Instance& guest, Address to, std::int32_t value, Word size) {
  std::memset(guest.bytes_at(to, size).data(), value, size);
  return to;
}

float widen_half(Word bits) {
  return std::bit_cast<Float16>(static_cast<std::uint16_t>(bits));
}

template <typename Wide>
Word narrow_to_half(Wide value) {
  return std::bit_cast<std::uint16_t>(static_cast<Float16>(value));
}

using Imports = std::map<std::string, Import, std::less<>>;

// The host's own, so that results equal those of a native build.
void add_math(Imports& imports) {
  using Unary = std::tuple<std::string, double (*)(double), float (*)(float)>;
  using Binary = std::tuple<std::string, double (*)(double, double), float (*)(float, float)>;
  const auto add = [&](const auto& function) {
    const auto& [name, for_double, for_float] = function;
    imports[name] = pure(for_double);
    imports[name + "f"] = pure(for_float);
  };
  std::ranges::for_each(
      std::initializer_list<Unary>{
          {"acos", acos, acosf},    {"acosh", acosh, acoshf}, {"asin", asin, asinf},
          {"asinh", asinh, asinhf}, {"atan", atan, atanf},    {"atanh", atanh, atanhf},
          {"ceil", ceil, ceilf},    {"cos", cos, cosf},       {"cosh", cosh, coshf},
          {"erf", erf, erff},       {"exp", exp, expf},       {"exp10", exp10, exp10f},
          {"exp2", exp2, exp2f},    {"fabs", fabs, fabsf},    {"floor", floor, floorf},
          {"log", log, logf},       {"log10", log10, log10f}, {"log1p", log1p, log1pf},
          {"log2", log2, log2f},    {"round", round, roundf}, {"sin", sin, sinf},
          {"sinh", sinh, sinhf},    {"sqrt", sqrt, sqrtf},    {"tan", tan, tanf},
          {"tanh", tanh, tanhf},    {"trunc", trunc, truncf}, {"nearbyint", nearbyint, nearbyintf}},
      add);
  std::ranges::for_each(std::initializer_list<Binary>{{"atan2", atan2, atan2f},
                                                      {"fmax", fmax, fmaxf},
                                                      {"fmin", fmin, fminf},
                                                      {"fmod", fmod, fmodf},
                                                      {"hypot", hypot, hypotf},
                                                      {"pow", pow, powf}},
                        add);
  imports["fma"] = pure<double, double, double, double>(fma);
  imports["fmaf"] = pure(fmaf);
}

Imports all_imports() {
  Imports imports{{"TVMAPISetLastError", service(set_last_error)},
                  {"TVMBackendAllocWorkspace", service(allocate_workspace)},
                  {"TVMBackendFreeWorkspace", service(free_workspace)},
                  {"TVMBackendParallelLaunch", service(launch_tasks)},
                  {"TVMBackendParallelBarrier", pure(do_nothing)},
                  {"TVMBackendRegisterSystemLibSymbol", pure(do_nothing)},
                  {"TVMBackendGetFuncFromEnv", service(find_function)},
                  {"TVMFuncCall", service(call_function)},
                  {"memcpy", service(move_bytes)},
                  {"memmove", service(move_bytes)},
                  {"memset", service(fill_bytes)},
                  {"__extendhfsf2", pure(widen_half)},
                  {"__gnu_h2f_ieee", pure(widen_half)},
                  {"__gnu_f2h_ieee", pure(narrow_to_half<float>)},
                  {"__truncsfhf2", pure(narrow_to_half<float>)},
                  {"__truncdfhf2", pure(narrow_to_half<double>)}};
  add_math(imports);
  return imports;
}

api::Vector<api::ValueType*> value_types(const std::vector<api::Type>& types) {
  std::vector<api::ValueType*> made;
  for (const api::Type type : types) made.push_back(api::wasmtime().new_value_type(type));
  api::Vector<api::ValueType*> list;
  api::wasmtime().new_value_types(&list, made.size(), made.data());
  return list;
}

}  // namespace

bool define_import(api::Linker* linker, std::string_view name) {
  static const Imports imports = all_imports();
  const auto found = imports.find(name);
  if (found == imports.end()) return false;
  const Import& import = found->second;
  auto parameters = value_types(import.parameters);
  auto results = value_types(import.results);
  const std::shared_ptr<api::FunctionType> type(api::wasmtime().new_function_type(&parameters, &results),
                                                api::wasmtime().delete_function_type);
  api::check(api::wasmtime().define_function(linker, kImportModule.data(), kImportModule.size(), name.data(),
                                             name.size(), type.get(), import.call, import.data, nullptr));
  return true;
}

}  // namespace sluice::wasm
