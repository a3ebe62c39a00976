#pragma once

#include <span>
#include <string>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::coordinator {

struct Capacity {
  int64_t workers = 0;
  int64_t idle_workers = 0;
  // A server takes any number of jobs.
  int64_t servers = 0;
};

struct Verdict {
  // None if the job must wait.
  int64_t workers = 0;
  int64_t servers = 0;
  // What it waits for, or why it gets less than it asked for. May be empty.
  std::string why;
};

// Decides for each job of the queue, oldest first. A job starts whole or not at all, on as many
// idle workers as it can use. One that waits for busy workers holds back those behind it, so it
// cannot starve; one that the cluster is too small for does not.
std::vector<Verdict> Schedule(std::span<const v1::JobSpec* const> queue, Capacity capacity);

}  // namespace lockstep::coordinator
