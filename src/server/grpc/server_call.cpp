#include "server/grpc/server_call.h"

#include "base/text.h"

namespace sluice {
namespace {

bool is_forwarded(const grpc::GenericCallbackServerContext& context) {
  return std::ranges::any_of(context.client_metadata(), [](const auto& entry) {
    return is_forwarding_header({entry.first.data(), entry.first.size()});
  });
}

}  // namespace

grpc::Status status_for(const Error& error) {
  const auto code = [&] {
    switch (error.code()) {
      case ErrorCode::kInvalid:
      case ErrorCode::kUsage: return grpc::INVALID_ARGUMENT;
      case ErrorCode::kNotFound: return grpc::NOT_FOUND;
      case ErrorCode::kAlreadyExists: return grpc::ALREADY_EXISTS;
      case ErrorCode::kUnauthenticated: return grpc::UNAUTHENTICATED;
      case ErrorCode::kForbidden: return grpc::PERMISSION_DENIED;
      case ErrorCode::kTooLarge:
      case ErrorCode::kOverloaded: return grpc::RESOURCE_EXHAUSTED;
      case ErrorCode::kUnavailable: return grpc::UNAVAILABLE;
      case ErrorCode::kDeadline: return grpc::DEADLINE_EXCEEDED;
      case ErrorCode::kCancelled: return grpc::CANCELLED;
      case ErrorCode::kInternal: break;
    }
    return grpc::INTERNAL;
  }();
  constexpr std::size_t kLongestMessage = 2000;  // it travels escaped, in a header of 8 KiB at most
  return {code, valid_utf8(std::string_view(error.what()).substr(0, kLongestMessage))};
}

ServerCall::ServerCall(grpc::GenericCallbackServerContext& context, std::shared_ptr<GrpcPeer> peer,
                       std::function<void(ServerCall&)> on_done)
    : context_(context),
      on_done_(std::move(on_done)),
      peer_(std::move(peer)),
      authorization_(metadata("authorization")),
      caller_{peer_->client().get(), is_forwarded(context), authorization_} {
  for (const auto& [key, value] : context.client_metadata()) peer_->note_delivered(key.size() + value.size());
}

std::string ServerCall::metadata(const char* key) const {
  const auto found = context_.client_metadata().find(key);
  return found == context_.client_metadata().end() ? ""
                                                   : std::string(found->second.data(), found->second.size());
}

}  // namespace sluice
