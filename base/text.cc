#include "base/text.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

namespace lockstep {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The length of the UTF-8 character that starts `text`, or 0 if none does.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = 2 + size_t{lead >= 0xE0} + size_t{lead >= 0xF0};
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  char32_t code = lead & (0x7F >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = (code << 6) | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code < kSmallest[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

void AppendUtf8(char32_t code, std::string& text) {
  const int following = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  constexpr std::array<char32_t, 4> kLead = {0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[following] | (code >> (6 * following)));
  for (int i = following - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
  }
}

std::string FromUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> char32_t {
    return (static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8) |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    AppendUtf8(code, text);
  }
  return text;
}

std::string FromWindows1252(std::string_view bytes) {
  // The only block in which it differs from Latin-1.
  constexpr std::u32string_view k80To9F = U"€?‚ƒ„…†‡ˆ‰Š‹Œ?Ž??‘’“”•–—˜™š›œ?žŸ";
  std::string text;
  for (const char byte : bytes) {
    const auto code = static_cast<uint8_t>(byte);
    AppendUtf8(code >= 0x80 && code < 0xA0 ? k80To9F[code - 0x80] : code, text);
  }
  return text;
}

}  // namespace

std::string LooseName(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", ""}, {"-", ""}, {" ", ""}});
}

std::string Suggest(std::string_view word, std::span<const std::string> choices) {
  const std::string loose = LooseName(word.substr(0, 64));
  const auto distance = [&](const std::string& choice) {
    const std::string other = LooseName(choice);
    const bool shortened = std::min(loose.size(), other.size()) >= 4 &&
                           (other.starts_with(loose) || loose.starts_with(other));
    return std::min(EditDistance(loose, other), shortened ? size_t{2} : SIZE_MAX);
  };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest == choices.end()) return "nothing is expected here";
  if (distance(*nearest) <= (loose.size() < 4 ? 1 : std::max<size_t>(2, loose.size() / 3))) {
    return absl::StrCat("did you mean \"", *nearest, "\"?");
  }
  return absl::StrCat("the choices are ", absl::StrJoin(choices, ", "));
}

absl::StatusOr<std::string> DecodeText(std::string_view bytes) {
  std::string text;
  if (absl::ConsumePrefix(&bytes, "\xFF\xFE") || (bytes.size() > 1 && bytes[1] == '\0')) {
    text = FromUtf16(bytes, false);
  } else if (absl::ConsumePrefix(&bytes, "\xFE\xFF") || bytes.starts_with('\0')) {
    text = FromUtf16(bytes, true);
  } else {
    absl::ConsumePrefix(&bytes, "\xEF\xBB\xBF");
    text = IsUtf8(bytes) ? std::string(bytes) : FromWindows1252(bytes);
  }
  // Editors of the DOS era end a file with Ctrl-Z.
  if (text.ends_with('\x1A')) text.pop_back();
  const auto is_binary = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  if (!IsUtf8(text) || std::ranges::any_of(text, is_binary)) {
    return absl::InvalidArgumentError("is not a text file");
  }
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    const bool c1_control =
        length == 2 && text[0] == '\xC2' && static_cast<uint8_t>(text[1]) < 0xA0;
    const bool shown = length > 0 && !absl::ascii_iscntrl(text[0]) && !c1_control;
    result += shown ? text.substr(0, length) : "?";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 60;
  return absl::StrCat("\"", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "..." : "", "\"");
}

std::string CsvCell(std::string text) {
  if (!text.empty() && std::string_view("=+-@\t\r").find(text[0]) != std::string_view::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\"\r\n") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

std::string FormatSeconds(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.1f s", seconds);
  return absl::StrFormat("%.*f ms", seconds >= 1e-3 ? 1 : 2, 1e3 * seconds);
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(WithCommas(count), " ", noun, count == 1 ? "" : "s");
}

std::string WithCommas(int64_t number) {
  std::string digits = absl::StrCat(number);
  for (auto at = std::ssize(digits) - 3; at > (number < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  auto amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  while (amount >= 1024) {
    amount /= 1024;
    prefixes.remove_prefix(1);
  }
  return absl::StrFormat("%.1f %ciB", amount, prefixes[0]);
}

std::string FormatDuration(double seconds) {
  const auto whole = static_cast<int64_t>(std::clamp(seconds, 0.0, 1e12));
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace lockstep
