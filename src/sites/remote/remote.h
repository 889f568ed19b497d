#pragma once

#include <set>

#include "pipeline/remote_options.h"
#include "platform/device.h"
#include "scheduler/async_executor.h"
#include "scheduler/flow.h"
#include "tensor/signature.h"

// Runs a stage on any server of the Open Inference Protocol, over gRPC.
namespace sluice::remote {

// What a pipeline expects of the far model.
struct Contract {
  std::string name;  // of the far model, unless the address names another
  std::vector<TensorSpec> inputs;
  std::vector<std::optional<TensorSpec>> outputs;  // nullopt for an unread output, which is not sent
  std::string checksum;                            // of the stage's files; empty if unknown
  std::set<std::string> state;                     // the inputs that the far model keeps, which are not sent
  std::string sequence_prefix;                     // tells this executor's sequences from all others there
};

void require_plain_tensors(const Contract& contract);

// It uses every address of the device's name. Throws if none serves, and one refuses the token or has no
// model that fits. If none can be reached, the executor is not available yet.
std::unique_ptr<AsyncExecutor> make_executor(const Device& device, Contract contract,
                                             const RemoteOptions& options);

// Lets the flow's stages on Sluice hosts send their tensors straight to each other.
void link_hosts(Flow& flow);

// Asks the host for the signature of a stage that has no files here. Throws if the host does not tell.
Signature ask_for_signature(const Device& device, const std::string& name, const RemoteOptions& options);

}  // namespace sluice::remote
