#pragma once

#include "sites/remote/connection.h"

// Checks of what a host says of its model. Those that take a Connection block until the host answers.
namespace sluice::remote {

// Throws kInvalid if the model does not fit, and any other error as the host or the network gave it.
// Returns whether the host is a Sluice.
bool require_contract(Connection& connection, const Contract& contract);

void require_ready(Connection& connection, const std::string& model);

}  // namespace sluice::remote
