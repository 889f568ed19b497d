#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

struct KubernetesNames {
  std::string model;  // as clients ask for it; the objects are named after it
  std::string image;  // the repository, without a tag; by default the objects' name
  std::string base;   // the image that has Sluice; with "-cuda" appended, the one for GPUs
};

// Throws unless the names will do, and `folder` is new, empty or an earlier export of this kind
// that has not been edited.
void require_kubernetes_destination(const Pipeline& pipeline, const KubernetesNames& names,
                                    const std::filesystem::path& folder);

// Writes a bundle whose stages are on Services, a Dockerfile with an image for each and for the front, the
// manifests, and scripts that build and deploy them.
void write_kubernetes(const Pipeline& pipeline, const KubernetesNames& names,
                      const std::filesystem::path& folder);

}  // namespace sluice
