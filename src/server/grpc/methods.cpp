#include "server/grpc/methods.h"

#include <google/protobuf/util/json_util.h>

#include "base/json.h"
#include "base/text.h"
#include "protocol/inference.pb.h"
#include "server/grpc/reflection.h"

namespace sluice {
namespace {

template <typename Message>
Message parse_message(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) fail("the request is not a valid message for this method");
  return message;
}

// A region's name has the same place as a model's.
void read_name(const std::string& bytes, Operation& operation) {
  const auto message = parse_message<wire::ModelName>(bytes);
  operation.name = message.name();
  operation.version = message.version();
}

void read_nothing(const std::string& /*bytes*/, Operation& /*operation*/) {}

void read_index_request(const std::string& bytes, Operation& operation) {
  operation.arguments = dump({{"ready", parse_message<wire::IndexRequest>(bytes).ready()}});
}

void read_repository_request(const std::string& bytes, Operation& operation) {
  const auto message = parse_message<wire::RepositoryRequest>(bytes);
  operation.name = message.model_name();
  nlohmann::json parameters = nlohmann::json::object();
  for (const auto& parameter : message.parameters()) parameters[parameter.first] = true;
  operation.arguments = nlohmann::json{{"parameters", parameters}}.dump();
}

void read_registration(const std::string& bytes, Operation& operation) {
  const auto region = parse_message<wire::Region>(bytes);
  operation.name = region.name();
  operation.arguments =
      dump({{"key", region.key()}, {"offset", region.offset()}, {"byte_size", region.byte_size()}});
}

template <typename Message>
std::string message_from(const std::string& json) {
  Message message;
  if (const auto status = google::protobuf::util::JsonStringToMessage(json, &message); !status.ok())
    fail(ErrorCode::kInternal, "cannot encode the reply: {}", status.ToString());
  return message.SerializeAsString();
}

template <typename Message>
std::string write_as_it_is(const Reply& reply) {
  return message_from<Message>(reply.body);
}

std::string write_nothing(const Reply& /*reply*/) {
  return {};
}

std::string write_verdict(const Reply& reply) {
  wire::Verdict verdict;
  verdict.set_yes(!reply.denies);
  return verdict.SerializeAsString();
}

std::string write_config(const Reply& reply) {
  return message_from<wire::ConfigResponse>(R"({"config":)" + reply.body + "}");
}

std::string write_index(const Reply& reply) {
  return message_from<wire::Index>(R"({"models":)" + reply.body + "}");
}

std::string write_regions(const Reply& reply) {
  Json regions = Json::object();
  for (const Json& region : Json::parse(reply.body)) regions[region.at("name").get<std::string>()] = region;
  return message_from<wire::Regions>(dump({{"regions", regions}}));
}

using Kind = Operation::Kind;
constexpr std::array<Method, 18> kMethods{{
    {"ModelInfer", Kind::kInfer},
    {.name = "ModelStreamInfer", .kind = Kind::kInfer, .streams = true},
    {"ServerLive", Kind::kLive, read_name, write_verdict},
    {"ServerReady", Kind::kReady, read_name, write_verdict},
    {"ModelReady", Kind::kModelReady, read_name, write_verdict},
    {"ServerMetadata", Kind::kServerMetadata, read_name, write_as_it_is<wire::ServerMetadata>},
    {"ModelMetadata", Kind::kModelMetadata, read_name, write_as_it_is<wire::ModelMetadata>},
    {"ModelConfig", Kind::kModelConfig, read_name, write_config},
    {"ModelStatistics", Kind::kStatistics, read_name, write_as_it_is<wire::Statistics>},
    {"RepositoryIndex", Kind::kIndex, read_index_request, write_index},
    {"RepositoryModelLoad", Kind::kLoad, read_repository_request, write_nothing},
    {"RepositoryModelUnload", Kind::kUnload, read_repository_request, write_nothing},
    {"SystemSharedMemoryStatus", Kind::kRegionStatus, read_name, write_regions},
    {"SystemSharedMemoryRegister", Kind::kRegisterRegion, read_registration, write_nothing},
    {"SystemSharedMemoryUnregister", Kind::kUnregisterRegion, read_name, write_nothing},
    {"CudaSharedMemoryStatus", Kind::kCudaRegionStatus, read_name, write_nothing},
    {"CudaSharedMemoryRegister", Kind::kRegisterCudaRegion, read_nothing, write_nothing},
    {"CudaSharedMemoryUnregister", Kind::kUnregisterCudaRegion, read_name, write_nothing},
}};

constexpr Method kReflection{.kind = Kind::kServerMetadata, .streams = true, .answer = reflect};

}  // namespace

const Method* find_method(std::string_view path) {
  if (path == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
      path == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
    return &kReflection;
  if (!take_prefix(path, "/inference.GRPCInferenceService/")) return nullptr;
  const auto index = index_of(kMethods, path);
  return index ? &kMethods[*index] : nullptr;
}

}  // namespace sluice
