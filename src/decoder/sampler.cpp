#include "decoder/sampler.h"

#include <cmath>

namespace sluice {
namespace {

struct Candidate {
  double weight = 0;
  std::int64_t token = 0;
};

// NaN if any is. Separate lanes let the compiler use vectors.
float largest_of(std::span<const float> logits) {
  constexpr std::size_t kLanes = 16;
  std::array<float, kLanes> largest{};
  std::array<float, kLanes> sums{};
  largest.fill(-std::numeric_limits<float>::infinity());
  const auto add = [&](std::size_t lane, float logit) {
    largest[lane] = logit > largest[lane] ? logit : largest[lane];
    sums[lane] += logit;
  };
  for (; logits.size() >= kLanes; logits = logits.subspan(kLanes)) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) add(lane, logits[lane]);
  }
  for (const float logit : logits) add(0, logit);
  const bool has_nan = std::ranges::any_of(sums, [](float sum) { return std::isnan(sum); });
  return has_nan ? std::numeric_limits<float>::quiet_NaN() : std::ranges::max(largest);
}

double total_of(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& each : candidates) total += each.weight;
  return total;
}

bool is_likelier(const Candidate& one, const Candidate& other) {
  return one.weight > other.weight || (one.weight == other.weight && one.token < other.token);
}

// The fewest of the likeliest that together have this share.
void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  const double total = total_of(candidates);
  const double too_rare =
      (1 - share) * total / static_cast<double>(candidates.size());  // even all of them together
  std::erase_if(candidates, [&](const Candidate& each) { return each.weight < std::min(too_rare, 1.0); });
  std::ranges::sort(candidates, is_likelier);
  std::size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && (kept == 0 || sum < share * total);)
    sum += candidates[kept++].weight;
  candidates.resize(kept);
}

// SplitMix64, which gives any element of its stream without the ones before.
std::uint64_t mix(std::uint64_t bits) {
  bits = (bits + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

// An exponential race, in which each token has a random time of its own. Rounding in the logits then matters
// only if the first two tie. With one draw along the summed weights, it would move every rare token's place.
std::int64_t draw(const std::vector<Candidate>& candidates, std::uint64_t key) {
  std::int64_t winner = candidates.front().token;
  double soonest = std::numeric_limits<double>::infinity();
  for (const auto [weight, token] : candidates) {
    const double uniform = static_cast<double>(mix(key + token) >> 11U) * 0x1p-53;
    if (uniform >= soonest * weight) continue;  // the logarithm is no less
    if (const double time = -std::log1p(-uniform) / weight; time < soonest) {
      soonest = time;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

std::int64_t sample_token(std::span<const float> logits, const Sampling& sampling, std::uint64_t position) {
  constexpr double kNegligible =
      -30;  // a million tokens as rare as this together have one chance in ten million
  const float largest = largest_of(logits);
  if (!std::isfinite(largest)) return -1;
  if (!(sampling.temperature > 0) || sampling.top_k == 1)
    return std::ranges::find(logits, largest) - logits.begin();

  std::vector<Candidate> candidates;
  for (std::size_t token = 0; token < logits.size(); ++token) {
    const double exponent = (logits[token] - largest) / sampling.temperature;
    if (exponent > kNegligible)
      candidates.push_back({std::exp(static_cast<float>(exponent)), static_cast<std::int64_t>(token)});
  }
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, is_likelier);
    candidates.resize(sampling.top_k);
  }
  if (sampling.top_p < 1) keep_nucleus(candidates, sampling.top_p);

  return draw(candidates, mix(mix(sampling.seed) + position));
}

}  // namespace sluice
