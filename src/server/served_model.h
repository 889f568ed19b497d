#pragma once

#include "core/signature.h"
#include "scheduler/entrance.h"

namespace sluice {

// The protocol has versions, and each of our models is this one.
inline constexpr std::string_view kModelVersion = "1";

// One loading of a model. A request holds it from its first byte to its last, so it never meets another.
struct ServedModel {
  std::string name;
  Signature signature;
  std::unique_ptr<Entrance> entrance;
  std::optional<Clock::duration> timeout;  // for requests that give no shorter one
  Clock::duration stuck_after = Clock::duration::max();
  std::string plan;            // why it is arranged and batched as it is
  std::string stage_checksum;  // if it is one stage of a bundle
  bool provisional = false;    // it started without its hosts, and a reload can improve on that

  // Its largest batch, or 0 if it is not batched.
  std::size_t max_batch() const;

  // Says so if a stage has been in one run for too long, or has lost its GPU. Only a restart helps.
  std::optional<std::string> breakdown() const;

  // That, or a stage that has none of its hosts just now.
  std::optional<std::string> trouble() const;
};

// Throws unless every client can put the name in a URL as it is.
void check_model_name(std::string_view name);

// Throws if the protocol cannot carry the model's inputs, or any of its outputs.
void check_servable(const Signature& signature);

}  // namespace sluice
