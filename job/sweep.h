#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "job/yaml_reader.h"
#include "lockstep/v1/job.pb.h"
#include "lockstep/v1/sweep.pb.h"

namespace lockstep::job {

struct Sweep {
  static absl::StatusOr<Sweep> Load(const Path& path);
  static absl::StatusOr<Sweep> Parse(std::string_view bytes, const Path& path, Paths paths);
  static absl::StatusOr<Sweep> Of(v1::SweepSpec spec);

  v1::SweepSpec spec;
  // Each is a list of "key.path=value".
  std::vector<std::vector<std::string>> trials;
  int64_t settings_bytes = 0;
};

// Higher is better.
double ScoreOf(const v1::SweepSpec& spec, const v1::Evaluation& evaluation);

// Asynchronous successive halving (Li et al., 2020), in the form that stops trials and never waits.
// The rungs are at min_epochs times each power of `reduction`. A trial passes one if it is among
// the best 1/reduction of all that have reached it so far, rounded up.
class Halving {
 public:
  explicit Halving(const v1::Asha& rule) : rule_(rule) {}

  // The epoch of the highest rung up to this one, or 0.
  int64_t RungAt(int64_t epoch) const;
  // For each evaluation of a trial, in order. Returns whether it may go on.
  bool Passes(int trial, int64_t epoch, double score);

 private:
  const v1::Asha rule_;
  // By the rung's epoch, and then by trial.
  std::map<int64_t, std::map<int, double>> rungs_;
};

}  // namespace lockstep::job
