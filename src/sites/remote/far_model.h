#pragma once

#include "sites/remote/connection.h"

// Checks of what a host says of its model. Those that take a Connection block until the host answers.
namespace sluice::remote {

// Throws kInvalid if the model does not fit, and any other error as the host or the network gave it.
void require_contract(Connection& connection, const Contract& contract);

void require_ready(Connection& connection, const std::string& model);

// For a far Sluice. Throws kInvalid unless it has the contract's files, if those are known.
void require_checksum(const Contract& contract, std::string_view far_checksum);

}  // namespace sluice::remote
