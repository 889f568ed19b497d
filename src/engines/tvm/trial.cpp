#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <boost/scope/scope_exit.hpp>

#include "base/descriptor.h"
#include "base/text.h"
#include "engines/tvm/executor.h"
#include "engines/tvm/parts.h"
#include "platform/process.h"

namespace sluice::tvm {
namespace {

// What the child leaves in memory that it shares with its parent.
struct TrialOutcome {
  std::size_t node = 0;  // the last that it began
  bool finished = false;
  int signal = 0;
  std::array<char, 2048> error{};
};

void require_enough_memory(const Graph& graph) {
  const auto installed = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::uint64_t needed = 0;
  for (const StoragePlan::Buffer& buffer : plan_storage(graph).buffers) {
    needed += buffer.bytes;
    if (needed > installed) fail("its tensors need more than this machine's {}", format_bytes(installed));
  }
}

// GPU kernels are left out, and their tensors lie on the host. With 0 seconds, there is no time limit.
TrialOutcome run_in_trial(const TvmStage& stage, const std::vector<Tensor>& inputs, unsigned seconds = 0) {
  const Graph& graph = stage.graph();
  const auto on_cpu = [&](const Node& node) {
    return node.is_kernel() && graph.device_type_of(node) == kDLCPU;
  };
  if (stage.has_gpu_kernels() && std::ranges::none_of(graph.nodes, on_cpu)) return {.finished = true};
  require_enough_memory(graph);
  Graph on_host = graph;
  for (Entry& entry : on_host.entries) entry.device_type = kDLCPU;
  GraphExecutor executor(TvmStage(stage.library(), std::move(on_host), stage.weights()));

  void* const page =
      mmap(nullptr, sizeof(TrialOutcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fail(ErrorCode::kInternal, "cannot try its kernels: {}", system_error_text());
  const boost::scope::scope_exit unmapped([&] { munmap(page, sizeof(TrialOutcome)); });
  TrialOutcome& outcome = *new (page) TrialOutcome;
  const auto try_call = [&](std::size_t node, const std::function<void()>& call) {
    outcome.node = node;
    if (!graph.nodes[node].is_kernel() || on_cpu(graph.nodes[node])) call();
  };
  executor.observe(inputs, try_call, [&](const std::function<void()>& make_calls) {
    const int status = run_in_child([&] {
      alarm(seconds);
      try {
        make_calls();
      } catch (const std::exception& error) {
        std::string_view(error.what()).copy(outcome.error.data(), outcome.error.size() - 1);
      }
      outcome.finished = true;
    });
    outcome.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  });
  outcome.finished |= outcome.signal == SIGFPE;  // a made-up divisor says nothing against the model
  return outcome;
}

}  // namespace

void try_cpu_kernels(const TvmStage& stage) {
  const TrialOutcome outcome = run_in_trial(stage, stage.example_inputs());
  if (outcome.error.front() != '\0') fail("{}", outcome.error.data());
  if (outcome.finished) return;
  const std::string node = quote(stage.graph().nodes.at(outcome.node).name);
  if (outcome.signal == SIGILL) {
    fail(
        "it was compiled for another CPU: node {} has an instruction that this one lacks; compile it with "
        "another -mcpu",
        node);
  }
  fail("node {} crashes on a trial input; give the graph of this build, and clip any indices in the model",
       node);
}

// The values have irregular bits, so that no stride can wrap both of them back into the table.
bool crashes_on_far_indices(const TvmStage& stage, std::size_t input) {
  constexpr unsigned kLongestTrialSeconds = 60;
  return std::ranges::any_of(std::array{0x2f0f1e37, -0x3a5c7e19}, [&](int far) {
    std::vector<Tensor> inputs = stage.example_inputs();
    const Tensor& indices = inputs.at(input) = Tensor::allocate(inputs[input].type(), inputs[input].shape());
    with_element_type(indices.type(), [&]<typename Element>() {
      if constexpr (std::is_integral_v<Element>)
        std::ranges::fill(indices.elements<Element>(), static_cast<Element>(far));
    });
    return !run_in_trial(stage, inputs, kLongestTrialSeconds).finished;
  });
}

}  // namespace sluice::tvm
