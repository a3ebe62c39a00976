#include "base/text.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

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

std::string Printable(std::string_view text) {
  std::string result;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (int64_t at = 0; at < std::ssize(text);) {
    const int64_t start = at;
    UChar32 code = 0;
    U8_NEXT(bytes, at, std::ssize(text), code);  // NOLINT(bugprone-inc-dec-in-conditions)
    const bool shown = code >= 0x20 && (code < 0x7F || code >= 0xA0);
    // Each byte that is no character is marked.
    if (code < 0) at = start + 1;
    result += shown ? text.substr(start, at - start) : "?";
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

std::string FirstFew(std::vector<std::string> names, size_t shown) {
  if (const size_t count = names.size(); count > shown) {
    names.resize(shown);
    names.push_back(absl::StrCat("and ", WithCommas(static_cast<int64_t>(count - shown)), " more"));
  }
  return absl::StrJoin(names, ", ");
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
