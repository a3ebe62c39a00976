#include "data/names.h"

#include <algorithm>
#include <array>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include "base/text.h"

namespace lockstep::data {
namespace {

std::vector<std::string> WordsOf(std::string_view name) {
  std::vector<std::string> words;
  char last = ' ';
  for (const char letter : name) {
    const bool starts =
        !absl::ascii_isalpha(last) || (absl::ascii_islower(last) && absl::ascii_isupper(letter));
    last = letter;
    if (!absl::ascii_isalpha(letter)) continue;
    if (starts) words.emplace_back();
    words.back() += absl::ascii_tolower(letter);
  }
  return words;
}

}  // namespace

bool IsOneOf(std::string_view name, Names names) {
  return std::ranges::count(names, LooseName(name)) > 0;
}

bool HasExtension(std::string_view name, Names extensions) {
  return std::ranges::any_of(extensions, [&](std::string_view extension) {
    return absl::EndsWithIgnoreCase(name, extension);
  });
}

bool IsHidden(const Path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "lost+found";
}

bool IsImageName(std::string_view name) {
  return HasExtension(
      name, {".jpg", ".jpeg", ".png", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif"});
}

bool IsAnyImageName(std::string_view name) {
  return IsImageName(name) ||
         HasExtension(name, {".ppm",    ".pgm",  ".pbm", ".pnm", ".pam",  ".pfm", ".heic",  ".heif",
                             ".avif",   ".jxl",  ".jp2", ".j2k", ".jpx",  ".dcm", ".dicom", ".nii",
                             ".nii.gz", ".fits", ".svg", ".psd", ".tga",  ".pcx", ".exr",   ".hdr",
                             ".ico",    ".qoi",  ".dds", ".dib", ".apng", ".mpo", ".dng",   ".cr2",
                             ".cr3",    ".nef",  ".arw", ".orf", ".raf",  ".rw2", ".svs"});
}

absl::Status UnreadableImage(std::string_view name) {
  const std::string format = absl::AsciiStrToUpper(name.substr(name.rfind('.') + 1));
  return BadInput(name, ": is an image in a format that lockstep does not read (", format,
                  "); convert it to ", kImageFormats);
}

bool IsTableName(std::string_view name) {
  return HasExtension(name, {".csv", ".tsv", ".jsonl", ".ndjson"});
}

bool IsTarName(std::string_view name) {
  return HasExtension(
      name, {".tar", ".tgz", ".tar.gz", ".tar.zst", ".tzst", ".tar.xz", ".tar.bz2", ".tar.lz4"});
}

bool IsArchiveName(std::string_view name) {
  return IsTarName(name) || HasExtension(name, {".zip", ".npz"});
}

std::optional<bool> AsFlag(std::string_view cell) {
  if (double number = 0; absl::SimpleAtod(cell, &number))
    return number == 0 || number == 1 ? std::optional(number == 1) : std::nullopt;
  bool flag = false;
  if (!absl::SimpleAtob(absl::StripAsciiWhitespace(cell), &flag)) return std::nullopt;
  return flag;
}

std::optional<SplitName> SplitNamed(std::string_view name) {
  using enum Role;
  constexpr auto kSpellings =
      std::to_array<std::pair<std::string_view, Role>>({{"train", kTrain},
                                                        {"training", kTrain},
                                                        {"val", kValidation},
                                                        {"valid", kValidation},
                                                        {"validation", kValidation},
                                                        {"eval", kValidation},
                                                        {"evaluation", kValidation},
                                                        {"dev", kValidation},
                                                        {"test", kTest},
                                                        {"testing", kTest}});
  std::string loose = LooseName(name);
  if (loose.ends_with("set")) loose.resize(loose.size() - 3);
  for (int rank = 0; const auto& [spelling, role] : kSpellings) {
    if (loose == spelling) return SplitName{role, role == kTrain ? 0 : rank};
    ++rank;
  }
  return std::nullopt;
}

std::optional<SplitName> SplitWithin(std::string_view name, std::string* rest) {
  std::vector<std::string> words = WordsOf(name);
  const auto word =
      std::ranges::find_if(words, [](auto& it) { return SplitNamed(it).has_value(); });
  if (word == words.end()) return std::nullopt;
  const std::optional<SplitName> split = SplitNamed(*word);
  words.erase(word);
  if (rest != nullptr) *rest = absl::StrJoin(words, "");
  return split;
}

}  // namespace lockstep::data
