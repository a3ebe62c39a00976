#include "model/patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <functional>
#include <vector>

#include <absl/strings/strip.h>

#include "base/text.h"

namespace lockstep::model {
namespace {

bool PatternMatches(std::string_view pattern, const StateTensor& tensor) {
  const std::string glob(absl::StripPrefix(pattern, "!"));
  if (glob == "1d") return tensor.shape.size() == 1;
  return fnmatch(glob.c_str(), tensor.name.c_str(), 0) == 0 ||
         fnmatch((glob + ".*").c_str(), tensor.name.c_str(), 0) == 0;
}

}  // namespace

bool Matches(const Patterns& patterns, const StateTensor& tensor) {
  bool matches = !patterns.empty() && patterns[0].starts_with('!');
  for (const std::string& pattern : patterns) {
    if (PatternMatches(pattern, tensor)) matches = !pattern.starts_with('!');
  }
  return matches;
}

absl::Status CheckPatterns(const Patterns& patterns, std::span<const StateTensor> tensors) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(tensors, std::bind_front(PatternMatches, pattern))) continue;
    std::vector<std::string> modules;
    for (const StateTensor& tensor : tensors) {
      const std::string module = tensor.name.substr(0, tensor.name.find('.'));
      if (modules.empty() || modules.back() != module) modules.push_back(module);
    }
    return BadInput(Quoted(pattern), " names no tensor of the model; ", Suggest(pattern, modules));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::model
