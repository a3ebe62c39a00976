#include "base/sha256.h"

#include <array>

#include <absl/log/absl_check.h>
#include <absl/strings/escaping.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

namespace lockstep {
namespace {

template <size_t kSize>
std::string Hex(const std::array<unsigned char, kSize>& bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), kSize});
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Looking it up takes longer than hashing a short text.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  ABSL_CHECK_EQ(EVP_DigestInit_ex(context_.get(), algorithm, nullptr), 1);
}

Sha256& Sha256::Add(std::string_view bytes) {
  ABSL_CHECK_EQ(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()), 1);
  return *this;
}

ByteSink Sha256::Sink() {
  return [this](std::string_view bytes) {
    Add(bytes);
    return absl::OkStatus();
  };
}

std::string Sha256::Finish() { return Hex(FinishBytes()); }

std::array<uint8_t, 32> Sha256::FinishBytes() {
  std::array<uint8_t, 32> digest{};
  ABSL_CHECK_EQ(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr), 1);
  return digest;
}

bool Sha256::IsDigest(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string UnguessableId() {
  std::array<unsigned char, 16> bytes{};
  ABSL_CHECK_EQ(RAND_bytes(bytes.data(), bytes.size()), 1);
  return Hex(bytes);
}

bool SecretsEqual(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace lockstep
