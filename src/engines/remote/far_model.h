#pragma once

#include "engines/remote/connection.h"

// What a host says of its model. These wait for it.
namespace sluice::remote {

// Throws kInvalid if the model does not fit, and any other error as the host or the network gave it.
void require_contract(Connection& connection, const Contract& contract);

void require_ready(Connection& connection, const std::string& model);

// Throws kInvalid if both are known, and differ.
void require_checksum(const Contract& contract, std::string_view far_checksum);

}  // namespace sluice::remote
