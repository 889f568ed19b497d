#include "engines/tvm/trial.h"

#include <unistd.h>

#include <boost/scope/scope_exit.hpp>
#include <csetjmp>
#include <csignal>
#include <future>
#include <mutex>

#include "core/text.h"
#include "engines/tvm/executor.h"
#include "engines/tvm/format/storage_plan.h"

namespace sluice::tvm {
namespace {

thread_local sigjmp_buf* way_out = nullptr;
struct sigaction previous_action;

void on_illegal_instruction(int number) {
  if (way_out != nullptr) siglongjmp(*way_out, 1);
  sigaction(number, &previous_action, nullptr);  // not ours: the instruction runs again, and faults as before
}

// Kernels are plain C on this thread alone, so the jump out of one skips no destructor.
bool runs_on_this_cpu(const std::function<void()>& call) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_handler = on_illegal_instruction;
    sigaction(SIGILL, &action, &previous_action);
  });
  const boost::scope::scope_exit disarmed([] { way_out = nullptr; });
  sigjmp_buf here;
  if (sigsetjmp(here, 1) != 0) return false;
  way_out = &here;
  call();
  return true;
}

void require_enough_memory(const Graph& graph) {
  const auto installed = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::uint64_t needed = 0;
  for (const StoragePlan::Buffer& buffer : plan_storage(graph).buffers) {
    needed += buffer.bytes;
    if (needed > installed) fail("its tensors need more than this machine's {}", format_bytes(installed));
  }
}

void run_kernels(const TvmStage& stage) {
  std::vector<Tensor> zeros;
  for (std::size_t i = 0; i < stage.input_entries().size(); ++i) zeros.push_back(stage.example_input(i));
  GraphExecutor(stage).observe(zeros, [&](std::size_t node, const std::function<void()>& call) {
    if (runs_on_this_cpu(call)) return;
    fail(
        "it was compiled for another CPU: node {} has an instruction that this one lacks; compile it with "
        "another -mcpu",
        quote(stage.graph().nodes[node].name));
  });
}

}  // namespace

void run_trial(const TvmStage& stage) {
  require_enough_memory(stage.graph());
  std::async(std::launch::async, run_kernels, std::cref(stage))
      .get();  // the thread takes its workspace along
}

}  // namespace sluice::tvm
