#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "job/changes.h"
#include "lockstep/v1/job.pb.h"

namespace lockstep::history {

// How long it has run, or ran.
double SecondsOf(const v1::Job& job);

// Its id, state and metrics, by the names that queries use. Those that it lacks are left out.
std::vector<job::Setting> ResultsOf(const v1::Job& job);

// Keeps the jobs that meet every condition, such as `optimizer.lr<0.01` or `name=resnet*`.
absl::Status Filter(const std::vector<std::string>& conditions, std::vector<v1::Job>& jobs);

// By a result or a setting: the best first for accuracy and speed, and otherwise the lowest.
// Jobs that lack it come last.
absl::Status Sort(const std::string& key, bool reverse, std::vector<v1::Job>& jobs);

// The settings in which jobs differ: a row for each, of its key and then each job's value or "".
std::vector<std::vector<std::string>> DifferingSettings(const std::vector<v1::Job>& jobs);

}  // namespace lockstep::history
