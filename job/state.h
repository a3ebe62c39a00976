#pragma once

#include <string>
#include <string_view>

#include "lockstep/v1/cluster.pb.h"
#include "lockstep/v1/job.pb.h"

namespace lockstep::job {

// A message of a job's events ends at the first of these that it reaches.
inline constexpr int kEventsInUpdate = 1000;
inline constexpr size_t kEventBytesInUpdate = 1 << 20;

// Whether more events may be waiting.
template <class Events>
bool FillsUpdate(const Events& events) {
  size_t bytes = 0;
  for (const v1::JobEvent& event : events) bytes += event.ByteSizeLong();
  return std::ssize(events) == kEventsInUpdate || bytes >= kEventBytesInUpdate;
}

// As users see it: "RUNNING".
inline std::string StateName(v1::JobState state) {
  constexpr std::string_view kPrefix = "JOB_STATE_";
  return v1::JobState_IsValid(state) ? v1::JobState_Name(state).substr(kPrefix.size()) : "UNKNOWN";
}

inline const char* RoleName(v1::NodeRole role) {
  return role == v1::NODE_ROLE_WORKER ? "worker" : "server";
}

inline bool HasEnded(v1::JobState state) {
  return state == v1::JOB_STATE_SUCCEEDED || state == v1::JOB_STATE_FAILED ||
         state == v1::JOB_STATE_CANCELLED;
}

// It goes on only if somebody resumes it.
inline bool HasRunOutOfTime(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_PAUSED && job.out_of_time();
}

// Nobody asked for the pause, so whoever follows the job should hear of it.
inline bool HasPausedItself(const v1::Job& job) {
  return HasRunOutOfTime(job) || job.awaits_inspection();
}

}  // namespace lockstep::job
