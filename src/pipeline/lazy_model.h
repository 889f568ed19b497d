#pragma once

#include <functional>

#include "pipeline/model.h"

namespace sluice {

// The model of a stage that runs on another host, of which only the signature has been read. Its files may be
// absent, or for another processor. They are read if anything asks for more.
//
// `files` are empty for a stage that has none, and `verify` throws unless they are sound.
ModelPtr make_lazy_model(Signature signature, StageFiles files, std::function<void()> verify,
                         std::function<ModelPtr(const StageFiles&)> load);

}  // namespace sluice
