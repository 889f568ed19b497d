#pragma once

#include <vector>

namespace grpc {
class ByteBuffer;
}

namespace sluice {

struct Piece;

// It keeps the tensors alive for as long as gRPC needs them.
grpc::ByteBuffer buffer_of(const std::vector<Piece>& pieces);

// Makes details of what gRPC and protobuf log, since any peer could fill the journal with it. Only for a
// program's main: a library must leave those logs to its host.
void adopt_library_logs();

}  // namespace sluice
