#pragma once

#include <span>
#include <string>
#include <utility>

#include "base/file.h"
#include "lockstep/v1/job.pb.h"

namespace lockstep::telemetry {

// An event file, which TensorBoard can read while it grows.
class EventFile {
 public:
  using Setting = std::pair<std::string, std::string>;

  // Replaces any file of that name.
  static absl::StatusOr<EventFile> Create(const Path& path, double time,
                                          std::span<const Setting> settings);

  // The first step added supersedes what the folder's earlier files have from there on. After an
  // error the file is as it was before the call.
  absl::Status Add(const v1::Curve& curve,
                   const google::protobuf::RepeatedPtrField<v1::EvaluationPoint>& evaluations);

 private:
  explicit EventFile(Descriptor file) : file_(std::move(file)) {}

  absl::Status Append(std::string_view records);

  Descriptor file_;
  int64_t size_ = 0;
  bool started_ = false;
};

}  // namespace lockstep::telemetry
