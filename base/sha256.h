#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"

struct evp_md_ctx_st;

namespace lockstep {

class Sha256 {
 public:
  Sha256();

  Sha256& Add(std::string_view bytes);
  // Adds all that it is given, and never fails. This hash must outlive it.
  ByteSink Sink();
  // 64 lower-case hexadecimal digits. Nothing may be added afterwards.
  std::string Finish();
  // The same, as bytes.
  std::array<uint8_t, 32> FinishBytes();

  static bool IsDigest(std::string_view text);

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// 128 bits from the system's generator, in hexadecimal: for tokens and identities, never results.
std::string UnguessableId();

// Takes the same time wherever the two differ.
bool SecretsEqual(std::string_view a, std::string_view b);

}  // namespace lockstep
