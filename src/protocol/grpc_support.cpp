#include "protocol/grpc_support.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>
#include <grpcpp/support/byte_buffer.h>

#include "base/log.h"
#include "protocol/messages.h"

namespace sluice {

grpc::ByteBuffer buffer_of(const std::vector<Piece>& pieces) {
  std::vector<grpc::Slice> slices;
  for (const auto& [bytes, tensor] : pieces) {
    if (!bytes.empty()) slices.emplace_back(bytes);
    if (tensor.size() == 0) continue;
    const auto let_go = [](void* held) {
      take_from_grpc(held);
      delete static_cast<Tensor*>(held);
    };
    auto* const held = new Tensor(tensor);
    hand_to_grpc(held);
    slices.emplace_back(tensor.bytes().data(), tensor.bytes().size(), let_go, held);
  }
  return {slices.data(), slices.size()};
}

void adopt_library_logs() {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      log::write(entry.log_severity() == absl::LogSeverity::kFatal ? log::Level::kError : log::Level::kDebug,
                 entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new Sink);
}

}  // namespace sluice
