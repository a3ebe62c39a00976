#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace lockstep {

// UTF-8 without a byte-order mark and with LF line ends, from UTF-8, UTF-16 or Windows-1252.
absl::StatusOr<std::string> DecodeText(std::string_view bytes);

// A file's name as UTF-8, from that or from Windows-1252.
std::string DecodeName(std::string_view bytes);

// Unicode's normal forms. Spellings that are equal after NFKC mean the same.
std::string Nfc(std::string_view text);
std::string Nfkc(std::string_view text);

}  // namespace lockstep
