#pragma once

#include <yaml-cpp/emitter.h>

#include "base/yaml_value.h"
#include "pipeline/stage_files.h"

// The keys with which a stage of a pipeline file names its files.
namespace sluice {

// `lib` is empty if the stage names no file.
StageFiles read_stage_files(const YamlValue& stage);

// Where the stage names this one of its files.
Location place_of_file(const YamlValue& stage, const std::filesystem::path& file);

void emit_stage_files(YAML::Emitter& out, const StageFiles& files);

[[noreturn]] void refuse_stage_files(const YamlValue& stage);

Shape read_shape(const YamlValue& value);                          // "1x3" or [1, 3]
std::map<std::string, Shape> read_shapes(const YamlValue& owner);  // its key `shapes`, if it has that

}  // namespace sluice
