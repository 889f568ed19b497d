#pragma once

#include "base/yaml_value.h"
#include "pipeline/language.h"

namespace YAML {
class Emitter;
}

// The `language` of a pipeline file.
namespace sluice {

// Leaves out the files, which `files` lists.
Language read_language(const YamlValue& value);

void emit_language(YAML::Emitter& out, const Language& language);

}  // namespace sluice
