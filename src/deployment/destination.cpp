#include "deployment/destination.h"

#include "formats/tvm/pipeline_folder.h"
#include "pipeline/bundle.h"

namespace sluice {

void Destination::require_room_for(const Pipeline& pipeline) const {
  switch (layout) {
    case Layout::kBundle: require_bundle_destination(folder); break;
    case Layout::kTvm:
      if (!pipeline.states.empty()) fail("TVM's pipeline folders cannot hold state; write a bundle");
      require_tvm_destination(pipeline, folder);
      break;
    case Layout::kKubernetes: require_kubernetes_destination(pipeline, kubernetes, folder); break;
  }
}

void Destination::write(const Pipeline& pipeline) const {
  switch (layout) {
    case Layout::kBundle: write_bundle(pipeline, folder); break;
    case Layout::kTvm: write_tvm_pipeline(pipeline, folder); break;
    case Layout::kKubernetes: write_kubernetes(pipeline, kubernetes, folder); break;
  }
}

}  // namespace sluice
