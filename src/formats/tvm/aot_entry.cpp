#include "formats/tvm/aot_entry.h"

#include <fmt/ranges.h>

#include "formats/tvm/library_file.h"

namespace sluice::tvm {
namespace {

// Small tensors lie on the stack.
constexpr std::string_view kEntrySource = R"(
#include <string.h>
#include <tvm/runtime/c_runtime_api.h>
{call}
__attribute__((weak)) void sluice_clear_workspace(void) {{}}
__attribute__((noinline)) static void clear_stack(void) {{
  char below[128 << 10];
  memset(below, 0, sizeof below);
  __asm__ volatile("" : : "r"(below) : "memory");
}}
TVM_DLL int {entry}(TVMValue* values, int* codes, int count, TVMValue* result, int* code, void* resource) {{
  static const size_t output_bytes[] = {{{output_bytes}}};
  void* data[{tensors}];
  if (count != {tensors}) return -1;
  for (int i = 0; i < count; ++i) data[i] = ((DLTensor*)values[i].v_handle)->data;
  for (int i = {inputs}; i < count; ++i) memset(data[i], 0, output_bytes[i - {inputs}]);
  sluice_clear_workspace();
  clear_stack();
  return CALL({inputs});
}}
)";

// The structures of the C interface hold one pointer for each tensor, so arrays can stand in for them.
constexpr std::string_view kCallOfCInterface = R"(
int tvmgen_{0}_run(void** inputs, void** outputs);
#define CALL(inputs) tvmgen_{0}_run(data, data + inputs)
)";

// Only the C runtime has a `run`, which adds the static workspace to the arguments. Its registry also names
// the function of the metadata's file, which is left out.
constexpr std::string_view kCallOfPackedInterface = R"(
typedef int Packed(TVMValue*, int*, int, TVMValue*, int*, void*);
__attribute__((weak)) Packed tvmgen_{0}_run;
Packed tvmgen_{0}___tvm_main__;
__attribute__((weak)) int tvmgen_{0}_get_c_metadata(void) {{ return -1; }}
#define CALL(inputs) \
  (tvmgen_{0}_run ? tvmgen_{0}_run : tvmgen_{0}___tvm_main__)(values, codes, count, result, code, resource)
)";

constexpr std::string_view kWorkspaceCleaner = R"(
void sluice_clear_workspace(void) { __builtin_memset(global_workspace, 0, sizeof global_workspace); }
)";

}  // namespace

std::string aot_entry_source(const std::string& name, const AotInterface& interface, bool has_c_interface) {
  std::vector<std::size_t> output_bytes;
  for (const AotInterface::Port& output : interface.outputs) output_bytes.push_back(output.entry.bytes());
  const std::string call =
      has_c_interface ? fmt::format(kCallOfCInterface, name) : fmt::format(kCallOfPackedInterface, name);
  return fmt::format(kEntrySource, fmt::arg("call", call), fmt::arg("entry", kAotEntry),
                     fmt::arg("output_bytes", fmt::join(output_bytes, ", ")),
                     fmt::arg("inputs", interface.inputs.size()),
                     fmt::arg("tensors", interface.inputs.size() + interface.outputs.size()));
}

std::optional<std::string> with_workspace_cleaner(std::string_view source) {
  if (source.find("static uint8_t global_workspace[") == std::string_view::npos) return std::nullopt;
  return std::string(source).append(kWorkspaceCleaner);
}

}  // namespace sluice::tvm
