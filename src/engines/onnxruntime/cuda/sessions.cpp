#include "engines/onnxruntime/cuda/sessions.h"

#include <onnxruntime_run_options_config_keys.h>

#include <algorithm>
#include <bit>

#include "engines/onnxruntime/session.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

// The provider frees the pinned scratch of Concat, Split and others only after a run that waits for the GPU.
constexpr std::uint64_t kRunsBetweenWaits = 256;

// Each session keeps the working memory of its largest run. With two for each doubling of the inputs' size,
// all of them together keep a few times as much as the largest.
constexpr std::ptrdiff_t kSessionsInOctave = 2;
constexpr std::size_t kMostSessions = 16;

bool has_dynamic_shapes(const OnnxModel& model) {
  return std::ranges::any_of(signature_of(model.proto).inputs, [](const TensorSpec& input) {
    return !input.dims || std::ranges::any_of(*input.dims, &Dim::dynamic);
  });
}

}  // namespace

CudaSession::CudaSession(std::shared_ptr<const CudaModel> model, CudaModel::Launches launches)
    : model_(std::move(model)),
      session_(model_->open(launches)),
      binding_(session_),
      bytes_at_rest_(arena_statistic(session_, cuda_memory_of(*model_->streams()->gpu), "InUse")) {
  without_waiting_.AddConfigEntry(kOrtRunOptionsConfigDisableSynchronizeExecutionProviders, "1");
}

CudaSession::~CudaSession() {
  model_->call_alone([this] {
    binding_ = Ort::IoBinding(nullptr);
    session_ = Ort::Session(nullptr);
  });
}

void CudaSession::run() {
  if (++runs_ % kRunsBetweenWaits == 0) {
    session_.Run(Ort::RunOptions(), binding_);
  } else {
    session_.Run(without_waiting_, binding_);
  }
}

std::uint64_t CudaSession::working_bytes() const {
  const std::uint64_t peak = arena_statistic(session_, cuda_memory_of(*model_->streams()->gpu), "MaxInUse");
  return peak - std::min(peak, bytes_at_rest_);
}

CudaSessions::CudaSessions(CudaModel model, bool has_others)
    : for_each_shape_(model.is_optimized() && has_convolution(model.model().proto.graph()) &&
                      has_dynamic_shapes(model.model())) {
  if (for_each_shape_ || (has_others && model.is_optimized())) model.share_weights();
  model_ = std::make_shared<CudaModel>(std::move(model));
  slots_.push_back({std::make_shared<CudaSession>(model_)});
}

std::shared_ptr<CudaSession> CudaSessions::session_for(std::span<const Tensor> inputs) {
  if (!for_each_shape_) return slots_.front().session;
  const auto fits = [&](const Slot& slot) {
    return std::ranges::equal(slot.shapes, inputs, {}, {}, &Tensor::shape);
  };
  const auto found = std::ranges::find_if(slots_, fits);
  Slot* slot = found != slots_.end() ? &*found : nullptr;
  if (slot == nullptr) {
    std::vector<Shape> shapes;
    std::size_t elements = 0;
    for (const Tensor& input : inputs) {
      shapes.push_back(input.shape());
      elements += input.size();
    }
    const auto octave = static_cast<int>(std::bit_width(elements));
    slot = &slot_to_take(octave);
    slot->shapes = std::move(shapes);
    slot->octave = octave;
  }
  slot->last_use = ++uses_;
  return slot->session;
}

void CudaSessions::close_all_but_first() {
  model_->streams()->compute->record()->wait();
  std::vector<Slot> closed;  // destroyed after the unlock, since closing a session may wait
  const Lock lock(mutex_);
  closed.swap(slots_);
  slots_.push_back({closed.front().session});
  uses_ = 0;
}

// A new session while there is room, or else the one of the nearest size that has waited longest.
CudaSessions::Slot& CudaSessions::slot_to_take(int octave) {
  if (uses_ == 0) return slots_.front();
  if (slots_.size() == kMostSessions ||
      std::ranges::count(slots_, octave, &Slot::octave) >= kSessionsInOctave) {
    return *std::ranges::min_element(slots_, {}, [&](const Slot& slot) {
      return std::pair(std::abs(slot.octave - octave), slot.last_use);
    });
  }
  auto session = std::make_shared<CudaSession>(model_);
  const Lock lock(mutex_);
  return slots_.emplace_back(std::move(session));
}

std::uint64_t CudaSessions::working_bytes() const {
  const Lock lock(mutex_);
  std::uint64_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.session->working_bytes();
  return bytes;
}

}  // namespace sluice
