#pragma once

#include <cstdint>

#include "kubernetes/export.h"
#include "pipeline/pipeline.h"

namespace sluice {

enum class Layout : std::uint8_t { kBundle, kTvm, kKubernetes };

// Where a pipeline is to be exported.
struct Destination {
  std::filesystem::path folder;
  Layout layout = Layout::kBundle;
  KubernetesNames kubernetes;

  // Throws if `write` would refuse this pipeline, or the stages that it is cut into.
  void require_room_for(const Pipeline& pipeline) const;

  void write(const Pipeline& pipeline) const;
};

}  // namespace sluice
