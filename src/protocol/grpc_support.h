#pragma once

#include <vector>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace grpc {
class ByteBuffer;
}

namespace sluice {

struct Piece;

// gRPC orders what it is given before its callbacks about that, but out of TSan's sight.
#ifdef __SANITIZE_THREAD__
inline void hand_to_grpc(void* object) {
  __tsan_release(object);
}
inline void take_from_grpc(void* object) {
  __tsan_acquire(object);
}
#else
inline void hand_to_grpc(void* /*object*/) {}
inline void take_from_grpc(void* /*object*/) {}
#endif

// The buffer keeps the tensors alive for as long as gRPC needs them.
grpc::ByteBuffer buffer_of(const std::vector<Piece>& pieces);

// Makes details of what gRPC and protobuf log, since any peer could fill the journal with it. Only for a
// program's main: a library must leave those logs to its host.
void adopt_library_logs();

}  // namespace sluice
