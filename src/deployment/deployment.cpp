#include "deployment/deployment.h"

#include "platform/machine.h"

namespace sluice {

std::shared_ptr<const Deployment> route(SequenceTag& tag, std::shared_ptr<const Deployment> current,
                                        const Deployments& replaced) {
  for (const auto& older : replaced) {
    if (older == current || tag.id.empty()) continue;
    if (tag.starts) older->batcher->close_sequence(tag);
    if (older->batcher->has_sequence(tag)) return older;
  }
  if (tag.starts && current->batching.sequences) tag.keeps_alive = current;
  return current;
}

Deployments LiveDeployments::with_sequences(std::string_view name) const {
  Deployments found;
  if (!has_seen_sequences_.load()) return found;
  const Lock lock(mutex_);
  for (const auto& [deployment, weak] : held_) {
    if (deployment->name == name && deployment->batching.sequences) found.push_back(weak.lock());
  }
  std::erase(found, nullptr);
  return found;
}

std::shared_ptr<const Deployment> LiveDeployments::adopt(Deployment deployment) {
  std::shared_ptr<const Deployment> shared(
      new Deployment(std::move(deployment)),
      [this](const Deployment* unheld) { janitor_.post([this, unheld] { destroy(unheld); }); });
  const Lock lock(mutex_);
  held_.emplace(shared.get(), shared);
  if (shared->batching.sequences) has_seen_sequences_.store(true);
  ++alive_;
  return shared;
}

void LiveDeployments::destroy(const Deployment* deployment) {
  const Lock lock(mutex_);
  held_.erase(deployment);
  {
    const Unlock unlocked(mutex_);
    delete deployment;
    release_free_memory();
  }
  --alive_;
  one_has_gone_.notify_all();
}

void LiveDeployments::for_each(const std::function<void(const Deployment&)>& visit) const {
  const Lock lock(mutex_);
  for (const auto& [deployment, weak] : held_) visit(*deployment);
}

void LiveDeployments::wait_until_all_are_gone() {
  for_each([](const Deployment& deployment) { deployment.batcher->close_sequences(); });
  const Lock lock(mutex_);
  while (alive_ > 0) one_has_gone_.wait(mutex_);
}

}  // namespace sluice
