#pragma once

#include "platform/socket.h"
#include "sites/remote/remote.h"

namespace sluice::remote {

// A stage at one address.
struct Host {
  std::shared_ptr<AsyncExecutor> executor;
  std::optional<Error> refusal;  // at first it answered, and refused the token or had no model that fits
};

// Probes the address once before it returns.
Host connect_to_host(const Device& device, const SocketAddress& address, Contract contract,
                     const RemoteOptions& options);

}  // namespace sluice::remote
