#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

// transformers' config.json.
namespace lockstep::model::zoo {

inline constexpr int64_t kMaxConfigBytes = 4 << 20;

struct Config {
  v1::Transformer transformer;
  // Of a classifier's head, if it names them.
  std::vector<std::string> classes;
  // Whether that head scores several classes at once, or gives numbers.
  bool head_learnt_targets = false;
};

// It refuses, by name, every setting that would make the model another than the zoo's.
absl::StatusOr<Config> ReadConfig(std::string_view json);

// The same file for the weights that a job has trained. `classes` is empty for a decoder.
absl::StatusOr<std::string> ConfigAsTrained(std::string_view json, const v1::JobSpec& job,
                                            const std::vector<std::string>& classes);

}  // namespace lockstep::model::zoo
