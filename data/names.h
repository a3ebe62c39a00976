#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

// What people mean by the names of their folders, files and columns, in any letter case.

namespace lockstep::data {

using Names = std::initializer_list<std::string_view>;

// Whatever its letter case and separators. `names` are as LooseName gives them.
bool IsOneOf(std::string_view name, Names names);

bool HasExtension(std::string_view name, Names extensions);

// Such as `.DS_Store`, `._a.jpg` and `__MACOSX`.
bool IsHidden(const Path& path);

// Of a format that lockstep reads, or of any image format.
bool IsImageName(std::string_view name);
bool IsAnyImageName(std::string_view name);
inline constexpr char kImageFormats[] = "JPEG, PNG, WebP, TIFF, BMP or GIF";
// Names the file's format, and those that are read.
absl::Status UnreadableImage(std::string_view name);

bool IsTableName(std::string_view name);
// A tar file, compressed or not.
bool IsTarName(std::string_view name);
// That, or a zip or npz file.
bool IsArchiveName(std::string_view name);

// Of a cell that says 0 or 1, true or false, or yes or no.
std::optional<bool> AsFlag(std::string_view cell);

enum class Role : uint8_t { kTrain, kValidation, kTest };

// One spelling of a split. Where several could evaluate, the lowest is the one to use.
struct SplitName {
  auto operator<=>(const SplitName&) const = default;

  Role role = Role::kTrain;
  int rank = 0;
};

// If the whole name is a split's.
std::optional<SplitName> SplitNamed(std::string_view name);

// If one of its words is, as in `seg_train` or `trainLabels`. `rest` gets the other words.
std::optional<SplitName> SplitWithin(std::string_view name, std::string* rest = nullptr);

}  // namespace lockstep::data
