#include "sites/remote/connection.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>

#include "protocol/frames.h"
#include "protocol/grpc_support.h"

namespace sluice::remote {
namespace {

constexpr std::size_t kLongestFarMessage = 1000;

std::shared_ptr<grpc::Channel> open_channel(const Device::Address& named, const SocketAddress& address,
                                            const RemoteOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // a stage is a neighbour, whatever $https_proxy says
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, named.host_and_port);  // which the certificate must name
  const auto credentials = named.tls ? grpc::SslCredentials({.pem_root_certs = options.trusted_certificates})
                                     : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(
      (address.storage.ss_family == AF_INET6 ? "ipv6:" : "ipv4:") + address.text(), credentials, arguments);
}

}  // namespace

Connection::Connection(const Device::Address& named, const SocketAddress& address,
                       const RemoteOptions& options, std::string checksum)
    : channel_(open_channel(named, address, options)),
      stub_(channel_),
      holds_token_back_(!options.token.empty() && !named.tls && !address.is_loopback() &&
                        !options.plaintext_token),
      checksum_(std::move(checksum)),
      authorization_(options.token.empty() || holds_token_back_ ? "" : "Bearer " + options.token),
      timeout_(options.timeout) {
  if (!std::ranges::all_of(options.token, [](char c) { return c > ' ' && c <= '~'; }))
    fail("the token for remote stages must be visible ASCII characters");
}

Error Connection::explain(const grpc::Status& status) const {
  if (!authorization_.empty() || status.error_code() != grpc::UNAUTHENTICATED) return error_of(status);
  if (!holds_token_back_)
    return {ErrorCode::kUnauthenticated,
            "it wants a token; give one with --remote-token-file, or as `token` under `remote`"};
  return {
      ErrorCode::kUnauthenticated,
      "it wants a token, which is not sent to another host unencrypted; use grpcs://, or if the network is "
      "safe, --plaintext-token or `plaintext_token: true`"};
}

void Connection::start(Exchange& exchange, std::string_view method, const grpc::ByteBuffer& request,
                       Clock::time_point deadline, grpc::CompletionQueue& queue, void* tag) {
  if (deadline != kNever) {
    const std::int64_t left =
        std::max<std::int64_t>(0, (deadline - Clock::now()) / std::chrono::microseconds(1));
    exchange.context.set_deadline(
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_micros(left, GPR_TIMESPAN)));
  }
  if (!authorization_.empty()) exchange.context.AddMetadata("authorization", authorization_);
  if (!checksum_.empty()) exchange.context.AddMetadata(kWantedChecksumHeader, checksum_);
  exchange.reader = stub_.PrepareUnaryCall(
      &exchange.context, fmt::format("/inference.GRPCInferenceService/{}", method), request, &queue);
  exchange.reader->StartCall();
  exchange.reader->Finish(&exchange.reply, &exchange.status, tag);
}

std::unique_ptr<grpc::GenericClientAsyncReaderWriter> Connection::prepare_link(grpc::ClientContext& context,
                                                                               grpc::CompletionQueue& queue) {
  if (!authorization_.empty()) context.AddMetadata("authorization", authorization_);
  return stub_.PrepareCall(&context, kLinkMethod, &queue);
}

void Connection::ask(std::string_view method, const std::string& model, google::protobuf::Message& reply) {
  wire::ModelName request;
  request.set_name(valid_utf8(model));
  grpc::CompletionQueue queue;
  Exchange exchange;
  start(exchange, method, buffer_of({{request.SerializeAsString()}}), Clock::now() + timeout_, queue,
        &exchange);
  queue.Shutdown();
  bool ok = false;
  for (void* tag = nullptr; queue.Next(&tag, &ok);) {
  }
  if (exchange.status.error_code() == grpc::DEADLINE_EXCEEDED) throw silence_of(timeout_);
  if (!exchange.status.ok()) throw explain(exchange.status);
  parse_reply(exchange.reply, reply);
}

std::string name_at(const Device& device, const SocketAddress& address) {
  return device.name() +
         (is_numeric_host(host_of(device.address().host_and_port)) ? "" : " at " + address.text());
}

Error silence_of(Clock::duration timeout) {
  return {ErrorCode::kDeadline, fmt::format("it has been silent for {:g} s", seconds_of(timeout))};
}

Error error_of(const grpc::Status& status) {
  const std::string message = printable(valid_utf8(status.error_message().substr(0, kLongestFarMessage)));
  if (status.error_code() == grpc::RESOURCE_EXHAUSTED) {  // gRPC has one code for "later" and for "never"
    if (message.find("larger than max") != std::string::npos)
      return {ErrorCode::kTooLarge, message + "; raise that host's max_body, or cut where less crosses"};
    if (message.find("max_bytes_in_flight") != std::string::npos ||
        message.find("would pass") != std::string::npos)
      return {ErrorCode::kTooLarge, message};
  }
  const ErrorCode code = [&] {
    switch (status.error_code()) {
      case grpc::INVALID_ARGUMENT: return ErrorCode::kInvalid;
      case grpc::NOT_FOUND:
      case grpc::UNIMPLEMENTED: return ErrorCode::kNotFound;
      case grpc::UNAUTHENTICATED:
      case grpc::PERMISSION_DENIED: return ErrorCode::kUnauthenticated;
      case grpc::RESOURCE_EXHAUSTED: return ErrorCode::kOverloaded;
      case grpc::UNAVAILABLE: return ErrorCode::kUnavailable;
      case grpc::DEADLINE_EXCEEDED: return ErrorCode::kDeadline;
      case grpc::CANCELLED: return ErrorCode::kCancelled;
      default: return ErrorCode::kInternal;
    }
  }();
  return {code,
          message.empty() ? fmt::format("gRPC status {}", static_cast<int>(status.error_code())) : message};
}

void parse_reply(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  if (bytes.Length() == 0) return;
  grpc::ProtoBufferReader reader(&bytes);
  if (!message.ParseFromZeroCopyStream(&reader))
    fail(ErrorCode::kInternal, "its reply is not a message of the protocol");
}

}  // namespace sluice::remote
