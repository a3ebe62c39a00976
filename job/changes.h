#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

// How one completed job differs from another.

namespace lockstep::job {

// Whether a key's path is one of these, or lies within one.
bool IsUnder(std::string_view path, std::span<const std::string_view> roots);

// A key's path, and its value as a job file would have it.
using Setting = std::pair<std::string, std::string>;

// All that are set, in the file's order. A layer or a transform also gives its kind.
std::vector<Setting> Settings(const v1::JobSpec& spec);

struct Difference {
  std::string path;
  // As a job file would have them, or "not set".
  std::string before;
  std::string after;
};

// Leaves out the settings that say only where and how a job runs, or what it reports.
std::vector<Difference> DifferencesInResult(const v1::JobSpec& before, const v1::JobSpec& after);

// A line for each change that `after` makes in continuing a checkpoint of `before` at `steps`.
// Fails, naming it, for a change under which the checkpoint would mean something else.
absl::StatusOr<std::vector<std::string>> ChangesOnResume(const v1::JobSpec& before,
                                                         const v1::JobSpec& after, int64_t steps);

}  // namespace lockstep::job
