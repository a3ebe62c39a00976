#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "job/yaml_reader.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// A completed job that remembers where each of its fields was written.
class JobFile {
 public:
  // Each setting is "key.path=value", with the value in YAML. They apply in order.
  static absl::StatusOr<JobFile> Load(const Path& path, const std::vector<std::string>& settings);
  static absl::StatusOr<JobFile> Parse(std::string_view bytes, const Path& path,
                                       const std::vector<std::string>& settings,
                                       Paths paths = Paths::kHere);

  const v1::JobSpec& spec() const { return spec_; }

  // For what only a look at the data or the hub can fill in. It must stay complete.
  v1::JobSpec& mutable_spec() { return spec_; }

  // Whether the file or a setting has this key, as in "data.transforms".
  bool Gives(const std::string& path) const { return origins_.contains(path); }

  // For a dry run: one step, and one evaluation batch.
  void CutToOneStep() {
    spec_.set_max_steps(1);
    spec_.mutable_eval()->set_max_batches(1);
  }

  // Puts the file and line before a message that starts with the path of one of the job's fields.
  std::string Locate(std::string_view message) const;
  absl::Status Locate(const absl::Status& status) const;
  template <class T>
  absl::StatusOr<T> Locate(absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return Locate(result.status());
  }

 private:
  JobFile() = default;

  std::string name_;
  v1::JobSpec spec_;
  Origins origins_;
};

}  // namespace lockstep::job
