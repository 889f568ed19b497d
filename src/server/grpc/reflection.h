#pragma once

#include <string>

namespace sluice {

// Answers one request of gRPC's reflection service, from which tools such as grpcurl learn the messages.
std::string reflect(const std::string& request);

}  // namespace sluice
