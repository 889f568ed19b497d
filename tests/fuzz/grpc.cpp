#include <absl/log/globals.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "protocol/frames.h"
#include "server/grpc/codec.h"
#include "tests/fuzz/request_signature.h"

// The bytes are a ModelInferRequest, and a frame of a link.
void sluice::fuzz::try_input(std::string_view bytes) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // protobuf logs each string that is not UTF-8
  const auto stream = [&] {
    return std::make_unique<google::protobuf::io::ArrayInputStream>(bytes.data(),
                                                                    static_cast<int>(bytes.size()));
  };
  memory_to_parse(*stream());
  const auto request = unless_refused([&] {
    return decode_message(parse_without_raw_contents(*stream()), *stream(), request_signature(),
                          BufferPool::global());
  });
  if (request) check_request(*request);

  unless_refused([&] {
    const auto source = stream();
    FrameReader frame(*source, bytes.size());
    if (frame.memory() > 1U << 20U) return false;  // a host holds that against its max_body
    std::uint64_t made = 0;
    for (const wire::LinkTensor& described : frame.header().tensors()) {
      const Tensor tensor = frame.read(described, BufferPool::global());
      if (tensor.present() && is_numeric(tensor.type())) made += tensor.byte_count();
    }
    require(made <= frame.memory());
    return true;
  });
}
