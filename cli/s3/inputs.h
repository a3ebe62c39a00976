#pragma once

#include <string>
#include <string_view>

#include "base/file.h"
#include "lockstep/v1/job_spec.pb.h"

// What commands read from S3, by way of the cache. Any other path stands for itself.
namespace lockstep::cli {

absl::StatusOr<Path> LocalFile(const std::string& path);
absl::StatusOr<Path> LocalFileOrFolder(const std::string& path);

// With local copies in place of its paths. Errors start with the field.
absl::StatusOr<v1::DataSpec> WithLocalData(v1::DataSpec data);
// The same, but only if it may be a table, and without the images that it may list instead.
absl::StatusOr<v1::DataSpec> WithLocalTables(v1::DataSpec data);
// The same, but only if it seems to be Parquet files, which are parsed before a job is submitted.
absl::StatusOr<v1::DataSpec> WithLocalParquet(v1::DataSpec data);

enum class RunPart : uint8_t { kResults, kResultsAndCheckpoints };

// A run's folder. A checkpoint in one comes with the rest of that folder that it needs.
absl::StatusOr<std::string> LocalRunFolder(const std::string& path, RunPart part);

// Whether a name under a run's folder may be one that lockstep reads.
bool IsRunFile(std::string_view name);

}  // namespace lockstep::cli
