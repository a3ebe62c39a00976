#pragma once

#include <memory>

#include "cli/commands/arguments.h"
#include "history/runs.h"
#include "job/job_file.h"
#include "rpc/coordinator_client.h"

namespace lockstep::cli {

absl::StatusOr<rpc::CoordinatorClient> Connect(const ClientOptions& options);

// The cluster's jobs, or with --local this machine's runs. If `may_fall_back`, it is those too when
// no coordinator is named and none answers at the usual address.
absl::StatusOr<std::unique_ptr<history::Runs>> OpenRuns(const ClientOptions& options,
                                                        bool may_fall_back = true);

// Asking after a job that does not exist is bad input.
absl::StatusOr<v1::Job> Known(absl::StatusOr<v1::Job> job);

// The job file, or with --from the job that is found where `source` says.
absl::StatusOr<job::JobFile> LoadJob(const JobArguments& job, const ClientOptions& source);

// A job file's bytes, for JobFile::Parse at a later time.
absl::StatusOr<std::string> ReadJobSnapshot(const Path& path);

}  // namespace lockstep::cli
