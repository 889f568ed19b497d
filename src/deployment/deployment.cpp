#include "deployment/deployment.h"

#include "platform/machine.h"

namespace sluice {

std::shared_ptr<const Deployment> LiveDeployments::adopt(Deployment deployment) {
  std::shared_ptr<const Deployment> shared(
      new Deployment(std::move(deployment)),
      [this](const Deployment* unheld) { janitor_.post([this, unheld] { destroy(unheld); }); });
  const Lock lock(mutex_);
  held_.insert(shared.get());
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
  for (const Deployment* deployment : held_) visit(*deployment);
}

void LiveDeployments::wait_until_all_are_gone() {
  const Lock lock(mutex_);
  while (alive_ > 0) one_has_gone_.wait(mutex_);
}

}  // namespace sluice
