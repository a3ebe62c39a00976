#include "coordinator/demand.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "base/text.h"
#include "job/labels.h"

namespace lockstep::coordinator {

using enum job::DeviceChoice::Kind;

Demand::Demand(const v1::JobRecord& record)
    : record_(&record),
      device_(job::ParseDevice(spec().device()).value_or(job::DeviceChoice())),
      needs_gpu_(device_.kind == kCuda || spec().workers().has_gpu()),
      mixes_(!job::WhyNotReproducible(spec()).empty()),
      fewest_(job::FewestWorkers(spec())),
      most_(job::MaxWorkers(spec())) {
  if (!record.traits().empty() || record.job().state() == v1::JOB_STATE_RUNNING)
    kind_ = record.device_kind();
}

bool Demand::UsesGpuOf(const v1::Node& slot) const {
  return slot.has_gpu() && device_.kind != kCpu;
}

int64_t Demand::MemoryOf(const v1::Node& slot) const {
  return UsesGpuOf(slot) ? slot.gpu().bytes() : slot.memory_bytes();
}

std::string_view Demand::KindOf(const v1::Node& slot) const {
  if (mixes_) return "";
  return UsesGpuOf(slot) ? std::string_view(slot.gpu().model()) : "cpu";
}

Demand::Mismatch Demand::MismatchWith(const v1::Node& slot) const {
  const v1::WorkersSpec& wanted = spec().workers();
  if (needs_gpu_ && !slot.has_gpu()) return Mismatch::kGpu;
  if ((device_.index && *device_.index != slot.gpu().index()) ||
      (!kind_.empty() && kind_ != KindOf(slot)) ||
      (wanted.has_gpu() && !absl::StrContainsIgnoreCase(slot.gpu().model(), wanted.gpu()))) {
    return Mismatch::kOther;
  }
  for (const std::string& label : wanted.labels()) {
    const auto meets = [&](const std::string& own) { return job::Satisfies(own, label); };
    if (std::ranges::none_of(slot.labels(), meets)) return Mismatch::kOther;
  }
  if (const int64_t bytes = MemoryOf(slot); bytes > 0 && bytes < record_->worker_bytes())
    return Mismatch::kMemory;
  return !record_->refusals().empty() && record_->refusals().contains(slot.id())
             ? Mismatch::kRefused
             : Mismatch::kNone;
}

std::string Demand::Key() const {
  const bool uses_servers = spec().sync().kind() == "parameter_server";
  return absl::StrCat(fewest_, " ", most_ > 1, mixes_, spec().device(), "\n", kind_, "\n",
                      spec().workers().gpu(), "\n", absl::StrJoin(spec().workers().labels(), " "),
                      "\n", record_->worker_bytes(), " ", uses_servers, spec().sync().servers(),
                      " ", record_->server_bytes(), " ",
                      record_->refusals().empty() ? "" : record_->job().id());
}

std::string Demand::Describe(std::string_view noun) const {
  std::vector<std::string> wants;
  if (!kind_.empty() && kind_ != "cpu") {
    wants.push_back(absl::StrCat("its GPU so far, ", kind_));
  } else if (spec().workers().has_gpu()) {
    wants.push_back("the GPU " + spec().workers().gpu());
  } else if (needs_gpu_) {
    wants.push_back(device_.index ? absl::StrCat("GPU ", *device_.index) : "a GPU");
  }
  for (const std::string& label : spec().workers().labels()) wants.push_back("the label " + label);
  return absl::StrCat(Count(fewest_, noun), wants.empty() ? "" : " with ",
                      absl::StrJoin(wants, " and "));
}

std::string Demand::Explain(const v1::Node& slot) const {
  switch (MismatchWith(slot)) {
    case Mismatch::kGpu:
      return absl::StrCat("on ", slot.name(), " ", slot.why_no_gpu());
    case Mismatch::kMemory:
      return absl::StrCat("the job needs ", FormatBytes(record_->worker_bytes()), " on each, and ",
                          slot.name(), " has ", FormatBytes(MemoryOf(slot)),
                          "; `lockstep train --dry-run --memory` says what would fit");
    case Mismatch::kRefused:
      return record_->refusals().at(slot.id());
    default:
      return "";
  }
}

}  // namespace lockstep::coordinator
