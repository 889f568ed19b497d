#pragma once

#include <google/protobuf/io/coded_stream.h>

#include "protocol/link.pb.h"
#include "protocol/messages.h"

// The messages of a link. A frame is its header's length, its header, and the bytes of the header's tensors.
namespace sluice {

inline constexpr const char* kLinkMethod = "/sluice.Host/Link";

// A frame to send. Its tensors are sent from where they lie, but those of a few long runs, as masks are, are
// sent as those runs.
class Frame {
 public:
  wire::FrameHeader header;

  void add(std::string_view name, const Tensor& tensor);
  // What its tensors take when they are unpacked.
  std::uint64_t payload() const { return payload_; }
  // Throws if it is more than gRPC carries.
  std::vector<Piece> encode() &&;

 private:
  std::vector<Piece> pieces_{1};
  std::uint64_t payload_ = 0;
};

// Reads a frame, of which nothing is trusted. Each size is checked before a tensor is made.
class FrameReader {
 public:
  // `bytes` must outlive the reader, and be `size` long.
  FrameReader(google::protobuf::io::ZeroCopyInputStream& bytes, std::size_t size);

  const wire::FrameHeader& header() const { return header_; }

  // The most memory that its tensors take.
  std::uint64_t memory() const { return memory_; }

  // One or the other, for each of the header's tensors in turn.
  Tensor read(const wire::LinkTensor& described, BufferPool& pool);
  void skip(const wire::LinkTensor& described);

 private:
  google::protobuf::io::CodedInputStream stream_;
  wire::FrameHeader header_;
  std::uint64_t memory_ = 0;
};

inline Shape shape_of(const wire::LinkTensor& described) {
  return {described.shape().begin(), described.shape().end()};
}

}  // namespace sluice
