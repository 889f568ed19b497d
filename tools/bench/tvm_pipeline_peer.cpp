// The three-stage example under load, in TVM's pipeline executor. It loads TVM at run time, by its C
// interface.

#include <dlfcn.h>
#include <dlpack/dlpack.h>

#include <CLI/CLI.hpp>
#include <thread>

#include "tools/bench/example_load.h"
#include "tools/bench/result.h"

namespace {

union Value {
  const void* handle;
  std::int64_t integer;
};

enum Code : std::uint8_t { kInteger = 0, kTensor = 7, kObject = 8, kString = 11 };

struct Argument {
  Value value;
  Code code;
};

template <typename... Parameters>
class CFunction {
 public:
  explicit CFunction(const char* name)
      : name_(name), call_(reinterpret_cast<Call>(dlsym(RTLD_DEFAULT, name))) {
    if (call_ == nullptr) throw std::runtime_error(std::string("no library has ") + name);
  }

  void operator()(Parameters... arguments) const {
    if (call_(arguments...) != 0) throw std::runtime_error(std::string(name_) + " failed");
  }

 private:
  using Call = int (*)(Parameters...);

  const char* name_;
  Call call_;
};

class Tvm {
 public:
  void* global(const char* name) const {
    void* function = nullptr;
    get_global_(name, &function);
    if (function == nullptr) throw std::runtime_error(std::string("TVM has no function ") + name);
    return function;
  }

  void* method(const void* module, const char* name) const {
    void* function = nullptr;
    get_method_(module, name, 0, &function);
    return function;
  }

  template <typename... Arguments>
  Value call(void* function, Arguments... arguments) const {
    std::array<Value, sizeof...(Arguments)> values{arguments.value...};
    std::array<int, sizeof...(Arguments)> codes{arguments.code...};
    Value result{};
    int result_code = 0;
    call_(function, values.data(), codes.data(), static_cast<int>(values.size()), &result, &result_code);
    return result;
  }

  CFunction<const void*> free_object{"TVMObjectFree"};
  CFunction<const void*> free_tensor{"TVMArrayFree"};

 private:
  CFunction<const char*, void**> get_global_{"TVMFuncGetGlobal"};
  CFunction<const void*, const char*, int, void**> get_method_{"TVMModGetFunction"};
  CFunction<void*, Value*, int*, int, Value*, int*> call_{"TVMFuncCall"};
};

Argument text(const char* letters) {
  return {{letters}, kString};
}

std::string contents(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator(file), {}};
}

double measure(const std::string& folder, bool yields, double seconds) {
  const Tvm tvm;
  const Value module =
      tvm.call(tvm.global("tvm.pipeline_executor.load"), text(contents(folder + "/load_config").c_str()),
               text(contents(folder + "/pipeline_config").c_str()));
  void* const set_input = tvm.method(module.handle, "set_input");
  void* const run = tvm.method(module.handle, "run");
  void* const get_output = tvm.method(module.handle, "get_output");
  void* const size_of = tvm.global("runtime.ArraySize");
  void* const item_of = tvm.global("runtime.ArrayGetItem");

  const auto send = [&](std::size_t request) {
    constexpr std::array kNames{"data_0", "data_1"};
    std::array<std::int64_t, 2> shape{3, 3};
    for (std::size_t input = 0; input < kNames.size(); ++input) {
      alignas(64) bench::Matrix values = bench::example_input(request, input);
      const DLTensor tensor{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data()};
      tvm.call(set_input, text(kNames[input]), Argument{{&tensor}, kTensor});
    }
    tvm.call(run);
  };
  const auto receive = [&](std::size_t request) {
    for (bool answered = false; !answered;) {
      const Argument outputs{tvm.call(get_output), kObject};
      answered = tvm.call(size_of, outputs).integer > 0;
      if (answered) {
        const auto* tensor = static_cast<const DLTensor*>(
            tvm.call(item_of, outputs, Argument{{.integer = 0}, kInteger}).handle);
        bench::check_answer(request, {static_cast<const float*>(tensor->data), bench::Matrix().size()});
        tvm.free_tensor(tensor);
      } else if (yields) {
        std::this_thread::yield();
      }
      tvm.free_object(outputs.value.handle);
    }
  };
  return bench::example_rate(seconds, send, receive);
}

int time_peer(int argc, char** argv) {
  std::string folder;
  std::vector<std::string> libraries;
  bool yields = false;
  double seconds = 1;
  CLI::App app("The three-stage example under load, in TVM's pipeline executor");
  app.add_option("folder", folder, "As TVM exported it")->required();
  app.add_option("--libraries", libraries, "TVM and its pipeline runtime")->required();
  app.add_option("--yield", yields, "Between two looks for an answer");
  app.add_option("--seconds", seconds);
  CLI11_PARSE(app, argc, argv);
  for (const std::string& library : libraries) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
    if (dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) throw std::runtime_error(dlerror());
  }
  bench::print_result(measure(folder, yields, seconds));
  std::cout.flush();
  std::_Exit(0);  // TVM's threads still run
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run_main(time_peer, argc, argv);
}
