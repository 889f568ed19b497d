#include "sites/remote/far_model.h"

#include <algorithm>

namespace sluice::remote {
namespace {

// Sluice lists a tensor of any rank as one of a single dynamic dimension.
std::vector<TensorSpec> read_specs(
    const google::protobuf::RepeatedPtrField<wire::ModelMetadata::Tensor>& tensors, bool from_sluice) {
  std::vector<TensorSpec> specs;
  for (const wire::ModelMetadata::Tensor& tensor : tensors) {
    TensorSpec& spec = specs.emplace_back(std::string(tensor.name()),
                                          parse_data_type(tensor.datatype()).value_or(DataType::kOpaque));
    if (from_sluice && tensor.shape_size() == 1 && tensor.shape(0) < 0) continue;
    spec.dims.emplace();
    for (const std::int64_t size : tensor.shape()) spec.dims->push_back({std::max(size, Dim::kDynamic)});
  }
  return specs;
}

Signature signature_in(const wire::ModelMetadata& metadata) {
  const bool from_sluice = metadata.platform() == "sluice";
  return {read_specs(metadata.inputs(), from_sluice), read_specs(metadata.outputs(), from_sluice)};
}

// Only Triton's model configuration tells which inputs are optional, and other servers need not have one.
void mark_optional_inputs(Connection& connection, const std::string& model, std::vector<TensorSpec>& inputs) {
  wire::ConfigResponse reply;
  try {
    connection.ask("ModelConfig", model, reply);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
  }
  for (const wire::ModelConfig::Input& input : reply.config().input()) {
    if (const auto index = index_of(inputs, input.name())) inputs[*index].optional = input.optional();
  }
}

void require_match(const TensorSpec& wanted, const std::vector<TensorSpec>& offered, std::string_view kind) {
  const auto index = index_of(offered, wanted.name);
  if (!index && wanted.optional) return;  // Sluice takes it, but does not list it
  if (!index)
    fail("its model has no {} {}; {}", kind, quote(wanted.name), suggest(wanted.name, names_of(offered)));
  if (!compatible(wanted, offered[*index])) {
    fail("its {} {} is {}, where the stage has {}; serve this stage's model there", kind, quote(wanted.name),
         describe(offered[*index]), describe(wanted));
  }
}

void require_checksum(const Contract& contract, std::string_view far_checksum) {
  if (contract.checksum.empty() || far_checksum == contract.checksum) return;
  if (far_checksum.empty())
    fail("it does not say which files it serves; serve the stage there with --stage, from the same bundle");
  fail(
      "it serves the stage from other files than this host has; give both hosts the same bundle, and reload "
      "that one first");
}

}  // namespace

bool require_contract(Connection& connection, const Contract& contract) {
  wire::ModelMetadata metadata;
  connection.ask("ModelMetadata", contract.name, metadata);
  // A plain kserve.Model describes nothing. Its replies are still checked.
  if (metadata.platform() != "sluice" && metadata.inputs().empty() && metadata.outputs().empty())
    return false;
  Signature far = signature_in(metadata);
  for (const TensorSpec& input : contract.inputs) require_match(input, far.inputs, "input");
  for (const std::optional<TensorSpec>& output : contract.outputs) {
    if (output) require_match(*output, far.outputs, "output");
  }
  for (const std::string& name : contract.state) {
    if (index_of(far.inputs, name))
      fail("its model does not keep {} as state; serve the stage there with --stage", quote(name));
  }
  std::erase_if(far.inputs,
                [&](const TensorSpec& input) { return index_of(contract.inputs, input.name).has_value(); });
  if (!far.inputs.empty()) mark_optional_inputs(connection, contract.name, far.inputs);
  for (const TensorSpec& input : far.inputs) {
    if (!input.optional)
      fail("its model needs the input {}, which the stage does not give", quote(input.name));
  }
  const auto found = metadata.properties().find(kStageChecksumKey);
  if (metadata.platform() != "sluice") return false;
  require_checksum(contract, found != metadata.properties().end() ? std::string_view(found->second) : "");
  return true;
}

void require_ready(Connection& connection, const std::string& model) {
  wire::Verdict ready;
  connection.ask("ModelReady", model, ready);
  if (!ready.yes()) fail(ErrorCode::kUnavailable, "its model {} is not ready", quote(model));
}

Signature ask_for_signature(const Device& device, const std::string& name, const RemoteOptions& options) {
  const std::string& model = device.address().model.empty() ? name : device.address().model;
  const auto ask = [&](const SocketAddress& address) {
    Connection connection(device.address(), address, options);
    wire::ModelMetadata metadata;
    connection.ask("ModelMetadata", model, metadata);
    Signature signature = signature_in(metadata);
    if (signature.outputs.empty()) fail("its model lists no outputs");
    mark_optional_inputs(connection, model, signature.inputs);
    return signature;
  };
  return with_context(device.name(), [&] {
    const std::vector<SocketAddress> addresses = resolve_addresses(device.address().host_and_port);
    for (auto address = addresses.begin();; ++address) {
      try {
        return ask(*address);
      } catch (const Error&) {
        if (address + 1 == addresses.end()) throw;
      }
    }
  });
}

}  // namespace sluice::remote
