#include "rpc/ca_bundle.h"

#include "base/file.h"

namespace lockstep::rpc {

std::string SystemCaBundle() {
  for (const char* variable : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (std::string bundle = Environment(variable); !bundle.empty()) return bundle;
  }
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (Exists(bundle)) return bundle;
  }
  return "";
}

}  // namespace lockstep::rpc
