#pragma once

#include <memory>

#include "server/options.h"

namespace boost::asio::ssl {
class context;  // NOLINT(readability-identifier-naming)
}

namespace sluice {

using TlsContext = std::shared_ptr<boost::asio::ssl::context>;

// Throws, naming the file, unless the key is that of the certificate.
TlsContext make_tls_context(const TlsFiles& files);

// The text of a file of certificates to trust. Throws unless it is PEM, with at least one.
std::string read_certificates(const std::filesystem::path& file);

}  // namespace sluice
