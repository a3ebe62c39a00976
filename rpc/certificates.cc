#include "rpc/certificates.h"

#include <arpa/inet.h>

#include <algorithm>
#include <memory>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/sha256.h"
#include "base/text.h"
#include "rpc/access.h"

namespace lockstep::rpc {
namespace {

template <class T, auto kFree>
using Owned = std::unique_ptr<T, decltype([](T* it) { kFree(it); })>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Memory = Owned<BIO, BIO_free>;

struct Opened {
  explicit Opened(const Certified& pem)
      : certificate(PEM_read_bio_X509(Reading(pem.certificate).get(), nullptr, nullptr, nullptr)),
        key(PEM_read_bio_PrivateKey(Reading(pem.key).get(), nullptr, nullptr,
                                    const_cast<char*>(""))) {}

  static Memory Reading(const std::string& text) {
    return Memory(BIO_new_mem_buf(text.c_str(), -1));
  }
  bool ok() const {
    return certificate && key && X509_check_private_key(certificate.get(), key.get()) == 1;
  }

  Certificate certificate;
  Key key;
};

template <class Write>
std::string Pem(const Write& write) {
  const Memory memory(BIO_new(BIO_s_mem()));
  write(memory.get());
  char* text = nullptr;
  const int64_t size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

bool SetNewSerial(X509* certificate) {
  const uint64_t serial = std::stoull(UnguessableId().substr(0, 15), nullptr, 16) + 1;
  return ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) == 1;
}

// Without an issuer it signs itself.
absl::StatusOr<Certified> Issue(const std::string& name, int days, const Opened* issuer,
                                const std::vector<std::pair<int, std::string>>& extensions) {
  const Key key(EVP_EC_gen("P-256"));
  const Certificate made(X509_new());
  X509* it = made.get();
  X509* signer = issuer != nullptr ? issuer->certificate.get() : it;
  // From a day ago, since clocks differ.
  bool ok =
      key && made && X509_set_version(it, X509_VERSION_3) && SetNewSerial(it) &&
      X509_time_adj_ex(X509_getm_notBefore(it), -1, 0, nullptr) &&
      X509_time_adj_ex(X509_getm_notAfter(it), days - 1, 0, nullptr) &&
      X509_set_pubkey(it, key.get()) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(it), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(it, X509_get_subject_name(signer));
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, signer, it, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        ok ? X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()) : nullptr);
    ok = extension && X509_add_ext(it, extension.get(), -1);
  }
  if (!ok || X509_sign(it, (issuer != nullptr ? issuer->key : key).get(), EVP_sha256()) <= 0) {
    return absl::InternalError("OpenSSL cannot make a certificate");
  }
  return Certified{Pem([&](BIO* to) { PEM_write_bio_X509(to, it); }), Pem([&](BIO* to) {
                     PEM_write_bio_PrivateKey(to, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
                   })};
}

absl::StatusOr<std::string> AlternativeName(const std::string& host) {
  in6_addr number{};
  if (inet_pton(AF_INET, host.c_str(), &number) == 1 ||
      inet_pton(AF_INET6, host.c_str(), &number) == 1) {
    return "IP:" + host;
  }
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '*';
  };
  if (!host.empty() && host.size() <= 253 && std::ranges::all_of(host, plain)) return "DNS:" + host;
  return BadInput("expected a host's name or address, without a port, but found ", Quoted(host));
}

absl::StatusOr<std::vector<std::string>> AlternativeNames(std::span<const std::string> hosts) {
  std::vector<std::string> names = {absl::StrCat("DNS:", kCertifiedName), "DNS:localhost",
                                    "IP:127.0.0.1", "IP:::1"};
  for (const std::string& host : hosts) {
    ASSIGN_OR_RETURN(names.emplace_back(), At("--host", AlternativeName(host)));
  }
  return names;
}

}  // namespace

absl::StatusOr<Certified> NewAuthority() {
  // Browsers tell authorities apart by their names.
  return Issue("lockstep authority " + UnguessableId().substr(0, 8), 7305, nullptr,
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign"},
                {NID_subject_key_identifier, "hash"}});
}

absl::StatusOr<std::string> ConstrainAuthority(const Certified& authority,
                                               std::span<const std::string> hosts) {
  const Opened opened(authority);
  if (!opened.ok()) return BadInput("the authority's key is not that of its certificate");
  ASSIGN_OR_RETURN(const std::vector<std::string> names, AlternativeNames(hosts));
  std::string constraints = "critical";
  for (const std::string& name : names) {
    const char* mask = name.starts_with("DNS:") ? ""
                       : name.rfind(':') == 2   ? "/255.255.255.255"
                                                : "/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    absl::StrAppend(&constraints, ",permitted;", absl::StrReplaceAll(name, {{"*.", ""}}), mask);
  }
  X509* it = opened.certificate.get();
  const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_name_constraints, constraints.c_str()));
  // Firefox refuses two certificates of one issuer and serial number.
  if (!extension || !SetNewSerial(it) || X509_add_ext(it, extension.get(), -1) == 0 ||
      X509_sign(it, opened.key.get(), EVP_sha256()) <= 0) {
    return absl::InternalError("OpenSSL cannot make a certificate");
  }
  return Pem([&](BIO* to) { PEM_write_bio_X509(to, it); });
}

absl::StatusOr<Certified> Certify(const Certified& authority, std::span<const std::string> hosts) {
  const Opened issuer(authority);
  if (!issuer.ok()) return BadInput("the authority's key is not that of its certificate");
  ASSIGN_OR_RETURN(const std::vector<std::string> names, AlternativeNames(hosts));
  return Issue(kCertifiedName, 825, &issuer,
               {{NID_basic_constraints, "critical,CA:FALSE"},
                {NID_key_usage, "critical,digitalSignature"},
                {NID_ext_key_usage, "serverAuth"},
                {NID_authority_key_identifier, "keyid"},
                {NID_subject_alt_name, absl::StrJoin(names, ",")}});
}

absl::StatusOr<int> CheckCertified(const Certified& certified) {
  const Opened opened(certified);
  if (!opened.ok())
    return BadInput("has no certificate with its key; a cluster's processes need cluster.json");
  int days = 0;
  int seconds = 0;
  ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(opened.certificate.get()));
  if (days < 0 || seconds < 0)
    return BadInput(
        "has a certificate that has expired; renew it with `lockstep credentials --renew`");
  return days;
}

}  // namespace lockstep::rpc
