#pragma once

#include "base/json.h"

namespace YAML {
class Emitter;
}

namespace sluice {

// Text is quoted wherever a YAML reader could take it for anything else.
void emit_json(YAML::Emitter& out, const Json& json);
std::string format_yaml(const Json& json);

}  // namespace sluice
