#include "server/http/tls.h"

#include <boost/asio/ssl/context.hpp>

#include "base/error.h"
#include "base/files.h"

namespace sluice {

TlsContext make_tls_context(const TlsFiles& files) {
  using boost::asio::ssl::context;
  require_file(files.certificate);
  require_file(files.key);
  auto tls = std::make_shared<context>(context::tls_server);
  SSL_CTX_set_min_proto_version(tls->native_handle(), TLS1_2_VERSION);
  // An encrypted key must fail, and not prompt for a password.
  tls->set_password_callback([](std::size_t, context::password_purpose) { return std::string(); });
  boost::system::error_code error;
  tls->use_certificate_chain_file(files.certificate, error);
  if (error) fail("{} is not a PEM certificate: {}", files.certificate.string(), error.message());
  tls->use_private_key_file(files.key, context::pem, error);
  if (error || SSL_CTX_check_private_key(tls->native_handle()) != 1) {
    fail("{} is not the unencrypted PEM key of {}", files.key.string(), files.certificate.string());
  }
  return tls;
}

std::string read_certificates(const std::filesystem::path& file) {
  std::string text(MappedFile(file).text());
  boost::system::error_code error;
  boost::asio::ssl::context(boost::asio::ssl::context::tls_client)
      .add_certificate_authority(boost::asio::buffer(text), error);
  if (error || text.empty()) fail("{} has no certificate in PEM", file.string());
  return text;
}

}  // namespace sluice
