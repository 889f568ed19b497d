// Two-rank communicators that do not block. A group's work reaches its streams only once the caller has
// polled, and there a send and a receive each wait for the other. NOLINTBEGIN(readability-identifier-naming)
#include <nccl.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "tests/transport/double/machine.h"

using namespace cuda_double;

namespace {

struct Channel {
  std::optional<std::vector<std::byte>> message;  // from the send that is waiting
  bool aborted = false;
};

struct Half {
  ncclComm_t comm;
  CUstream stream;
  std::function<void(const Work&)> work;
};

thread_local int group_depth = 0;
thread_local std::vector<Half> grouped;
std::atomic<int> threads_inside = 0;

}  // namespace

struct ncclComm {
  int rank;
  int device;
  std::shared_ptr<Channel> channel;
  int polls_left = 2;
  std::vector<Half> pending;
};

namespace {

template <typename Body>
ncclResult_t enter(const char* call, const Body& body) {
  if (group_depth == 0 && threads_inside.fetch_add(1) > 0) violation("two threads are inside NCCL");
  Machine& machine = Machine::get();
  const Lock lock(machine.mutex);
  const int ordered = machine.ordered_result(call);
  const ncclResult_t result = ordered != 0 ? static_cast<ncclResult_t>(ordered) : body(machine);
  if (group_depth == 0) threads_inside.fetch_sub(1);
  return result;
}

ncclResult_t add_half(ncclComm_t comm, int peer, ncclDataType_t type, CUstream stream,
                      std::function<void(const Work&)> work) {
  if (group_depth == 0) violation("half of a copy is issued alone");
  if (comm->polls_left > 0) violation("a communicator is used while it is in progress");
  if (peer != 1 - comm->rank || type != ncclUint8 || stream_of(stream).device != comm->device)
    return ncclInvalidArgument;
  grouped.push_back({comm, stream, std::move(work)});
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) {
  return "as the double says";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* network = std::getenv("NCCL_SOCKET_IFNAME");
      network == nullptr || std::strcmp(network, "lo") != 0)
    violation("NCCL would listen on an outside address");
  return enter(__func__, [&](Machine&) {
    static int made = 0;
    std::snprintf(uniqueId->internal, sizeof uniqueId->internal, "%d", made++);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  if (group_depth == 0 || nranks != 2 || config->blocking != 0)
    violation("a communicator could block its only thread");
  return enter(__func__, [&](Machine& machine) {
    static std::map<std::string, ncclComm> first_ranks;
    const auto first = first_ranks.extract(commId.internal);
    if (first && first.mapped().device == current_device()) return ncclInvalidUsage;
    *comm =
        new ncclComm{rank, current_device(), first ? first.mapped().channel : std::make_shared<Channel>()};
    if (!first) first_ranks.emplace(commId.internal, **comm);
    ++machine.live["communicators"];
    return ncclInProgress;
  });
}

ncclResult_t ncclGroupStart() {
  return enter(__func__, [&](Machine&) {
    ++group_depth;
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupEnd() {
  const ncclResult_t result = enter(__func__, [&](Machine& machine) {
    for (const Half& each : grouped) {
      each.comm->pending.push_back(each);
      ++machine.unlaunched_halves;
      each.comm->polls_left = 2;
    }
    return ncclInProgress;
  });
  grouped.clear();
  if (--group_depth == 0) threads_inside.fetch_sub(1);
  return result;
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enter(__func__, [&](Machine& machine) {
    if (machine.flags.contains("lose-sends")) return ncclSuccess;
    machine.log(R"("call": "nccl", "bytes": )" + std::to_string(count));
    return add_half(comm, peer, datatype, stream, [=, channel = comm->channel](const Work& work) {
      if (channel->aborted) return;
      const std::byte* from = work.read(sendbuff, count, work.device);
      channel->message.emplace(from, from + count);
      work.wait_until([&] { return !channel->message || channel->aborted; });
    });
  });
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enter(__func__, [&](Machine&) {
    return add_half(comm, peer, datatype, stream, [=, channel = comm->channel](const Work& work) {
      if (!work.wait_until([&] { return channel->message || channel->aborted; }) || channel->aborted) return;
      const std::vector<std::byte> message = std::exchange(channel->message, std::nullopt).value();
      if (message.size() != count) violation("a send and a receive differ in size");
      std::memcpy(work.write(recvbuff, count, work.device), message.data(), count);
    });
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = enter(__func__, [&](Machine& machine) {
    if (comm->polls_left > 0) --comm->polls_left;
    if (comm->polls_left > 0) return ncclInProgress;
    machine.unlaunched_halves -= comm->pending.size();
    for (Half& each : std::exchange(comm->pending, {})) stream_of(each.stream).enqueue(std::move(each.work));
    return ncclSuccess;
  });
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return enter(__func__, [&](Machine& machine) {
    comm->channel->aborted = true;
    machine.unlaunched_halves -= comm->pending.size();
    delete comm;
    --machine.live["communicators"];
    machine.changed.notify_all();
    return ncclSuccess;
  });
}
// NOLINTEND(readability-identifier-naming)
