#pragma once

#include <algorithm>
#include <string_view>

#include <absl/strings/ascii.h>

#include "base/status.h"
#include "base/text.h"

// A worker's label is "name" or "name=value".
namespace lockstep::job {

inline constexpr int kMaxLabels = 32;

inline std::string_view LabelName(std::string_view label) {
  return label.substr(0, label.find('='));
}

inline absl::Status CheckLabel(std::string_view label) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._/-=").find(c) != std::string_view::npos;
  };
  if (!LabelName(label).empty() && label.size() <= 100 && !label.ends_with('-') &&
      !label.ends_with('=') && std::ranges::all_of(label, plain)) {
    return absl::OkStatus();
  }
  return BadInput(
      "expected a label such as ssd or zone=a, of up to 100 letters, digits and ._/-, but found ",
      Quoted(label));
}

// A bare name asks for any value.
inline bool Satisfies(std::string_view label, std::string_view wanted) {
  return label == wanted || LabelName(label) == wanted;
}

}  // namespace lockstep::job
