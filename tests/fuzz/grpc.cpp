#include <absl/log/globals.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "server/grpc/codec.h"
#include "tests/fuzz/request_signature.h"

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
}
