#pragma once

#include <deque>

#include "core/signature.h"
#include "scheduler/scheduler.h"

namespace sluice {

// The protocol has versions, and each of our models is this one.
inline constexpr std::string_view kModelVersion = "1";

struct ServedModel {
  std::string name;
  Signature signature;
  std::unique_ptr<Scheduler> scheduler;
};

// Throws unless every client can put the name in a URL as it is.
void check_model_name(std::string_view name);

// Throws if the protocol cannot carry the model's inputs, or any of its outputs.
void check_servable(const Signature& signature);

// The models of one server. It is filled before serving starts; then any thread may read it.
class ModelSet {
 public:
  void add(ServedModel model);

  // An empty version means any. Throws kNotFound.
  const ServedModel& find(std::string_view name, std::string_view version) const;

 private:
  std::deque<ServedModel> models_;
};

}  // namespace sluice
