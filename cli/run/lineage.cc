#include "cli/run/lineage.h"

#include <algorithm>
#include <array>
#include <vector>

#include <absl/strings/numbers.h>

#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

// Those that have had an effect on the state after `steps`.
std::vector<std::string> ChangesBefore(int64_t steps, const v1::Provenance& provenance,
                                       const v1::JobSpec& spec) {
  std::vector<std::string> changes;
  for (const std::string& change : provenance.changes()) {
    // Only a job without the guarantee records these, and a requeue is no new branch of it.
    if (change.starts_with("workers.")) continue;
    const int64_t at = StepsAtChange(change, spec);
    if (at > 0 && at < steps) changes.push_back(change);
  }
  return changes;
}

}  // namespace

int64_t StepsAtChange(const std::string& change, const v1::JobSpec& spec) {
  const bool spans_the_job =
      spec.schedule().kind() == "cosine" || spec.schedule().kind() == "one_cycle";
  const bool harmless =
      change.starts_with("max_steps:") || (change.starts_with("epochs:") && !spans_the_job);
  int64_t steps = 0;
  return !harmless && absl::SimpleAtoi(change.substr(change.rfind(' ') + 1), &steps) ? steps : 0;
}

bool HaveSameInputs(const v1::Manifest& one, const v1::Manifest& other) {
  const std::array fingerprints = {train::StoredFingerprint(one), train::StoredFingerprint(other)};
  // Two kinds cannot be compared. A run that went from one to the other has checked its data.
  const bool upgraded =
      std::ranges::count_if(fingerprints, data::Fingerprint::IsSampled) == 1 &&
      one.provenance().defaults_version() == other.provenance().defaults_version();
  return one.start_weights_sha256() == other.start_weights_sha256() &&
         (upgraded || fingerprints[0] == fingerprints[1]);
}

bool IsOnBranchOf(const v1::Manifest& run, const v1::Manifest& other) {
  const int64_t steps = other.progress().steps();
  if (ChangesBefore(steps, run.provenance(), run.spec()) !=
      ChangesBefore(steps, other.provenance(), run.spec()))
    return false;
  // Not the links, since a chain may have begun in mid-run.
  return std::ranges::all_of(other.state_hashes(), [&](const v1::StateHash& hash) {
    const auto own = std::ranges::find(run.state_hashes(), hash.steps(), &v1::StateHash::steps);
    return own == run.state_hashes().end() || own->tensors() == hash.tensors();
  });
}

}  // namespace lockstep::cli
