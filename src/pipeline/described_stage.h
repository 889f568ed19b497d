#pragma once

#include <functional>

#include "core/stage_model.h"

namespace sluice {

// A stage of which only the signature has been read, since it runs on another host. Its files may be absent,
// or for another processor. They are read if anything asks for more.
//
// `files` are empty for a stage that has none, and `verify` throws unless they are sound.
std::shared_ptr<const StageModel> describe_stage(
    Signature signature, StageFiles files, std::function<void()> verify,
    std::function<std::shared_ptr<const StageModel>(const StageFiles&)> load);

}  // namespace sluice
