#include "engines/tvm/trial.h"

#include <unistd.h>

#include <array>
#include <boost/scope/scope_exit.hpp>
#include <csetjmp>
#include <csignal>
#include <future>
#include <mutex>

#include "core/text.h"
#include "engines/tvm/format/storage_plan.h"

namespace sluice::tvm {
namespace {

constexpr std::array kFaults{SIGILL, SIGSEGV, SIGBUS};

thread_local sigjmp_buf* way_out = nullptr;
std::array<struct sigaction, NSIG> previous_actions;

void on_fault(int number, siginfo_t* info, void* context) {
  if (way_out != nullptr) siglongjmp(*way_out, number);
  const struct sigaction& previous = previous_actions.at(number);
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(number, info, context);
  } else {
    sigaction(number, &previous, nullptr);  // the instruction runs again, and faults as it would have
  }
}

// Returns the signal that the call raised, or 0. Kernels are plain C on this thread alone, so the jump out of
// one skips no destructor.
int fault_of(const std::function<void()>& call) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  struct sigaction action{};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int number : kFaults) sigaction(number, &action, &previous_actions.at(number));
  const boost::scope::scope_exit disarmed([] {
    way_out = nullptr;
    for (const int number : kFaults) sigaction(number, &previous_actions.at(number), nullptr);
  });
  sigjmp_buf here;
  switch (sigsetjmp(here, 1)) {
    case 0: break;
    case SIGILL: return SIGILL;
    default: return SIGSEGV;
  }
  way_out = &here;
  call();
  return 0;
}

void require_enough_memory(const Graph& graph) {
  const auto installed = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::uint64_t needed = 0;
  for (const StoragePlan::Buffer& buffer : plan_storage(graph).buffers) {
    needed += buffer.bytes;
    if (needed > installed) fail("its tensors need more than this machine's {}", format_bytes(installed));
  }
}

// A jump out of a GPU's driver would leave its locks held, so only CPU kernels are guarded.
void try_call(const Graph& graph, const Node& node, const std::function<void()>& call) {
  if (!node.is_kernel() || graph.device_type_of(node) != kDLCPU) {
    call();
    return;
  }
  const int fault = fault_of(call);
  if (fault == SIGILL) {
    fail(
        "it was compiled for another CPU: node {} has an instruction that this one lacks; compile it with "
        "another -mcpu",
        quote(node.name));
  }
  if (fault != 0) {
    fail("node {} crashes on a trial input; give the graph of this build, and clip any indices in the model",
         quote(node.name));
  }
}

}  // namespace

void run_trial(const TvmStage& stage, const std::function<void(const GraphExecutor::Observer&)>& observe) {
  const GraphExecutor::Observer observer = [&graph = stage.graph()](std::size_t node,
                                                                    const std::function<void()>& call) {
    try_call(graph, graph.nodes[node], call);
  };
  std::async(std::launch::async, observe, observer).get();  // the thread takes its workspace along
}

void run_trial(const TvmStage& stage) {
  if (stage.needs_gpu()) return;
  require_enough_memory(stage.graph());
  run_trial(stage, [&](const GraphExecutor::Observer& observer) {
    GraphExecutor(stage).observe(stage.example_inputs(), observer);
  });
}

}  // namespace sluice::tvm
