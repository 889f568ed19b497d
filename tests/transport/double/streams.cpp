// Streams and events. The parameters have the names that cuda.h gives them.
// NOLINTBEGIN(readability-identifier-naming)
#include "tests/transport/double/entry.h"

using namespace cuda_double;

namespace {

struct Record {
  VectorClock clock;
  std::optional<std::chrono::steady_clock::time_point> reached;
};

}  // namespace

struct CUevent_st {
  int device;
  std::shared_ptr<Record> latest;
};

namespace {

std::shared_ptr<Record> record_of(CUevent event) {
  if (!event->latest) violation("an event is used that was never recorded");
  return event->latest;
}

}  // namespace

CUresult cuStreamCreate(CUstream* phStream, unsigned Flags) {
  if (Flags != CU_STREAM_NON_BLOCKING) violation("a stream takes turns with the default stream");
  return enter(__func__, Needs::kContext, [&](Machine& machine, Lock&) {
    static int made = 0;
    *phStream = reinterpret_cast<CUstream>(new Stream(made++, current_device()));
    ++machine.live["streams"];
  });
}

CUresult cuStreamDestroy(CUstream hStream) {
  return enter("cuStreamDestroy", Needs::kContextAndAlwaysRuns, [&](Machine& machine, Lock& lock) {
    --machine.live["streams"];
    lock.unlock();
    delete &own_stream(hStream);
  });
}

CUresult cuEventCreate(CUevent* phEvent, unsigned /*Flags*/) {
  return enter(__func__, Needs::kContext, [&](Machine& machine, Lock&) {
    *phEvent = new CUevent_st{current_device()};
    ++machine.live["events"];
  });
}

CUresult cuEventDestroy(CUevent hEvent) {
  return enter("cuEventDestroy", Needs::kContextAndAlwaysRuns, [&](Machine& machine, Lock&) {
    delete hEvent;
    --machine.live["events"];
  });
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  return enter("cuEventRecord", Needs::kContext, [&](Machine&, Lock&) {
    Stream& stream = own_stream(hStream);
    if (hEvent->device != stream.device) violation("an event is recorded on another device");
    const auto record = hEvent->latest = std::make_shared<Record>();
    stream.enqueue([record](const Work&) { record->reached = std::chrono::steady_clock::now(); }, false);
    record->clock = stream.clock;
  });
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned /*Flags*/) {
  return enter("cuStreamWaitEvent", Needs::kContext, [&](Machine&, Lock&) {
    const auto record = record_of(hEvent);
    merge(own_stream(hStream).clock, record->clock);
    own_stream(hStream).enqueue(
        [record](const Work& work) { work.wait_until([&] { return record->reached.has_value(); }); }, false);
  });
}

CUresult cuEventQuery(CUevent hEvent) {
  return enter(__func__, Needs::kContext, [&](Machine& machine, Lock&) {
    if (!record_of(hEvent)->reached) return CUDA_ERROR_NOT_READY;
    merge(machine.seen_by_host, hEvent->latest->clock);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent hEvent) {
  return enter(__func__, Needs::kContext, [&](Machine& machine, Lock& lock) {
    const auto record = record_of(hEvent);
    machine.changed.wait(lock, [&] { return record->reached || machine.sticky_error != 0; });
    merge(machine.seen_by_host, record->clock);
    return static_cast<CUresult>(machine.sticky_error);
  });
}

CUresult cuEventElapsedTime(float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  return enter("cuEventElapsedTime", Needs::kContext, [&](Machine&, Lock&) {
    if (hStart->device != hEnd->device) violation("time is measured between two devices");
    const auto start = record_of(hStart)->reached;
    const auto end = record_of(hEnd)->reached;
    if (!start || !end) return CUDA_ERROR_NOT_READY;
    *pMilliseconds = std::chrono::duration<float, std::milli>(*end - *start).count();
    return CUDA_SUCCESS;
  });
}
// NOLINTEND(readability-identifier-naming)
