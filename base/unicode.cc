#include "base/unicode.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

namespace lockstep {
namespace {

// Nothing if the bytes are not of that encoding.
std::optional<std::string> ToUtf8(std::string_view bytes, const char* encoding) {
  UErrorCode error = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(encoding, &error));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  const icu::UnicodeString decoded(bytes.data(), static_cast<int32_t>(bytes.size()),
                                   converter.getAlias(), error);
  if (U_FAILURE(error) != 0) return std::nullopt;
  return decoded.toUTF8String<std::string>();
}

std::string Normalised(const icu::Normalizer2* (*form)(UErrorCode&), std::string_view text) {
  UErrorCode error = U_ZERO_ERROR;
  std::string result;
  icu::StringByteSink sink(&result);
  form(error)->normalizeUTF8(0, text, sink, nullptr, error);
  return result;
}

}  // namespace

std::string DecodeName(std::string_view bytes) {
  std::optional<std::string> text = ToUtf8(bytes, "UTF-8");
  return text ? *std::move(text) : ToUtf8(bytes, "windows-1252").value_or("");
}

std::string Nfc(std::string_view text) {
  return Normalised(icu::Normalizer2::getNFCInstance, text);
}

std::string Nfkc(std::string_view text) {
  return Normalised(icu::Normalizer2::getNFKCInstance, text);
}

absl::StatusOr<std::string> DecodeText(std::string_view bytes) {
  UErrorCode error = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(
      bytes.empty() ? "" : bytes.data(), static_cast<int32_t>(bytes.size()), nullptr, &error);
  // Without a mark, UTF-16 shows in the zero half of its first character.
  if (const size_t zero = bytes.substr(0, 2).find('\0'); marked == nullptr && zero < 2)
    marked = zero == 0 ? "UTF-16BE" : "UTF-16LE";
  std::optional<std::string> decoded =
      marked != nullptr ? ToUtf8(bytes, marked) : DecodeName(bytes);
  if (!decoded) return absl::InvalidArgumentError("is not a text file");
  std::string_view text = absl::StripPrefix(*decoded, "\uFEFF");
  // Editors of the DOS era end a file with Ctrl-Z.
  absl::ConsumeSuffix(&text, "\x1A");
  const auto is_binary = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  const auto binary = std::ranges::find_if(lines, is_binary);
  if (binary == lines.end()) return lines;
  return absl::InvalidArgumentError(
      absl::StrCat("is not a text file: line ", 1 + std::count(lines.begin(), binary, '\n'),
                   " has the control character 0x", absl::Hex(*binary, absl::kZeroPad2)));
}

}  // namespace lockstep
