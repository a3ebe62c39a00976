#include "coordinator/traits.h"

#include <map>

#include <absl/strings/str_cat.h>

#include "job/recipe.h"

namespace lockstep::coordinator {
namespace {

std::map<std::string, std::string> Sorted(const Traits& traits) {
  return {traits.begin(), traits.end()};
}

}  // namespace

Traits MostCommonTraits(const google::protobuf::RepeatedPtrField<v1::Member>& candidates) {
  std::map<std::map<std::string, std::string>, int> counts;
  for (const v1::Member& candidate : candidates) ++counts[Sorted(candidate.traits())];
  Traits commonest;
  int most = 0;
  for (const v1::Member& candidate : candidates) {
    const int count = counts[Sorted(candidate.traits())];
    if (candidate.traits().empty() || count <= most) continue;
    commonest = candidate.traits();
    most = count;
  }
  return commonest;
}

std::string WhyNotMix(const v1::JobSpec& spec, const Traits& theirs, const Traits& own) {
  const bool reproducible = job::WhyNotReproducible(spec).empty();
  auto mine = Sorted(own);
  for (const auto& [name, value] : Sorted(theirs)) {
    if (mine[name] == value || (!reproducible && name != "data")) continue;
    return absl::StrCat("its ", name, " is ", mine[name], ", but the job's is ", value,
                        name == "data"    ? ""
                        : name == "build" ? "; after an upgrade, pause the job and resume it"
                                          : "; `reproducible: false` would allow that");
  }
  return "";
}

}  // namespace lockstep::coordinator
