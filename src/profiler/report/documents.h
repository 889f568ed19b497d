#pragma once

#include "base/json.h"
#include "generation/generator.h"
#include "profiler/report/profile.h"

namespace sluice {

Json to_json(const Summary& summary);

// The rate and the latency of one load.
Json load_json(const Profile& profile);

// What load_json gives, plus the stages, the bottleneck and the advice.
Json profile_json(const Profile& profile);

// The last runs of each replica, few enough to draw.
Json timeline_json(const History& history);

// Its times are those of the latest tokens.
Json generation_json(const GenerationCounters& counters);

}  // namespace sluice
