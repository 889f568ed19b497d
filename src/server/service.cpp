#include "server/service.h"

#include "base/json.h"
#include "base/json_value.h"
#include "platform/machine.h"
#include "profiler/report/page.h"
#include "server/live_view.h"
#include "server/metadata.h"
#include "server/openai.h"
#include "server/status.h"

namespace sluice {
namespace {

using Kind = Operation::Kind;

std::optional<Privilege> privilege_for(Kind kind) {
  switch (kind) {
    case Kind::kLoad: return Privilege::kLoad;
    case Kind::kUnload: return Privilege::kUnload;
    case Kind::kReload: return Privilege::kReload;
    case Kind::kRegionStatus:
    case Kind::kRegisterRegion:
    case Kind::kUnregisterRegion: return Privilege::kSharedMemory;
    default: return std::nullopt;
  }
}

template <typename Read>
auto read_arguments(const Operation& operation, const Read& read) {
  return with_context("the request", [&] {
    return read(JsonValue::parse(operation.arguments.empty() ? "{}" : operation.arguments));
  });
}

void refuse_overrides(const JsonValue& arguments) {
  const auto parameters = arguments.find("parameters");
  if (!parameters) return;
  for (const std::string& key : parameters->keys()) {
    if (key == "config" || key.starts_with("file:")) {
      fail("it carries a config or files, but models come only from the daemon's own file");
    }
  }
}

bool wants_only_ready(const JsonValue& arguments) {
  const auto ready = arguments.find("ready");
  return ready && ready->as_bool();
}

SharedRegion read_region(const JsonValue& arguments) {
  const auto offset = arguments.find("offset");
  return {.key = arguments.at("key").text(),
          .offset = offset ? offset->as_size() : 0,
          .size = arguments.at("byte_size").as_size()};
}

Reply readiness(Json json, const std::optional<std::string>& outage) {
  json["ready"] = !outage;
  if (outage) json["error"] = *outage;
  return {.body = dump(json), .denies = outage.has_value()};
}

}  // namespace

Service::Service(const ServerLimits& limits, Repository& repository)
    : limits_(limits),
      repository_(repository),
      budget_(limits),
      arrivals_(limits),
      bulk_work_("bulk", std::clamp<std::size_t>(usable_cpus().size() / 2, 1, 8)) {}

std::shared_ptr<const Access> Service::access() const {
  const Lock lock(access_mutex_);
  return access_;
}

void Service::set_access(Access access) {
  const Lock lock(access_mutex_);
  access_ = std::make_shared<const Access>(std::move(access));
}

void Service::authorize(Kind kind, const Caller& caller) {
  if (kind == Kind::kLive || kind == Kind::kReady || kind == Kind::kPage) return;
  if (caller.client->over_limit && kind != Kind::kModelReady && kind != Kind::kMetrics) {
    ++refused_connections;
    fail(ErrorCode::kOverloaded, "the daemon has max_connections in use; retry later");
  }
  try {
    const auto rules = access();
    rules->authenticate(caller);
    if (const auto privilege = privilege_for(kind)) rules->require(*privilege, caller);
  } catch (const Error&) {
    ++denied_requests;
    throw;
  }
}

std::optional<std::string> Service::outage() const {
  for (const ModelSet::Entry& entry : models_.entries()) {
    if (const auto outage = entry.model ? entry.model->runner().outage() : std::nullopt)
      return fmt::format("model {}: {}", entry.title(), *outage);
  }
  return std::nullopt;
}

// A restart of the whole daemon, or of its container, may mend what new workers do not.
Reply Service::liveness() const {
  for (const ModelSet::Entry& entry : models_.entries()) {
    if (!entry.model || !entry.model->runner().worker().is_stuck) continue;
    return {.body = dump(
                {{"live", false}, {"error", fmt::format("model {} cannot get a worker", entry.title())}}),
            .denies = true};
  }
  return {R"({"live":true})"};
}

void Service::perform(const Operation& operation, const ReplyHandler& done) {
  Reply reply;
  try {
    switch (operation.kind) {
      case Kind::kLoad:
        read_arguments(operation, refuse_overrides);
        return repository_.load(operation.name, done);
      case Kind::kUnload: return repository_.unload(operation.name, done);
      case Kind::kReload: return repository_.reload(done);
      case Kind::kMeasure: return repository_.measure(done);
      default: reply = answer(operation);
    }
  } catch (const std::exception& error) {
    reply.error = as_error(error);
  }
  done(std::move(reply));
}

std::vector<ModelSet::Entry> Service::entries_for(const Operation& operation) const {
  if (operation.name.empty()) return models_.entries();
  if (operation.version.empty()) return models_.versions_of(operation.name);
  return {models_.find(operation.name, operation.version)};
}

Reply Service::answer(const Operation& operation) {
  const auto entry = [&] { return models_.find(operation.name, operation.version, operation.checksum); };
  const auto unless_stopping = [&](const std::optional<std::string>& outage) {
    return stopping() ? "the daemon is stopping" : outage;
  };
  const auto status = [&] {
    return read_status(models_.entries(),
                       {unless_stopping(outage()), Clock::now() - began_, budget_.used() + arrivals_.used(),
                        refused_connections.load(), denied_requests.load()});
  };
  switch (operation.kind) {
    case Kind::kLive: return liveness();
    case Kind::kReady: return readiness(Json::object(), unless_stopping(outage()));
    case Kind::kModelReady: return readiness({{"name", operation.name}}, unless_stopping(entry().outage()));
    case Kind::kServerMetadata: return {server_metadata()};
    case Kind::kModelMetadata: return {model_metadata(entry().loaded(), entries_for(operation))};
    case Kind::kModelConfig: return {model_config(entry().loaded())};
    case Kind::kStatistics: return {model_statistics(entries_for(operation))};
    case Kind::kIndex:
      return {repository_index(models_.entries(), read_arguments(operation, wants_only_ready))};
    case Kind::kRegionStatus: return {region_status(shared_memory_.list(operation.name))};
    case Kind::kRegisterRegion: {
      SharedRegion region = read_arguments(operation, read_region);
      region.name = operation.name;
      region.open();
      access()->require_shared_memory(region.owner, operation.caller);
      shared_memory_.add(std::move(region));
      return {"{}"};
    }
    case Kind::kUnregisterRegion: shared_memory_.remove(operation.name); return {"{}"};
    case Kind::kCudaRegionStatus: return {"[]"};
    case Kind::kRegisterCudaRegion: fail("Sluice has no CUDA shared memory; use system shared memory");
    case Kind::kUnregisterCudaRegion: return {"{}"};  // Triton's examples begin with this
    case Kind::kMetrics: return {format_metrics(status())};
    case Kind::kStatus: return {format_status(status())};
    case Kind::kPage: return {format_page(nullptr)};  // holds no data; it asks for the report
    case Kind::kLanguageModels: return {openai::list_models(models_.entries(), operation.name)};
    case Kind::kReport: return {live_report(models_.entries())};
    case Kind::kTrace: return {live_trace(entries_for(operation))};
    default: fail(ErrorCode::kInternal, "this operation has no immediate answer");
  }
}

}  // namespace sluice
