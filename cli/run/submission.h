#pragma once

#include <optional>
#include <vector>

#include "cli/run/language_files.h"
#include "cli/run/pretrained.h"
#include "cli/run/recorded_settings.h"
#include "data/fingerprint.h"
#include "data/source.h"
#include "job/batch_schedule.h"
#include "job/job_file.h"
#include "rpc/coordinator_client.h"
#include "train/execute/needs.h"

namespace lockstep::cli {

// Downloads a data set with a progress bar.
absl::Status DownloadShowingProgress(const data::CatalogEntry& entry);

enum class DataPlace : uint8_t {
  // The data must be on this machine, or be downloaded. Its pixels are left for the trainers to
  // check.
  kHere,
  // The data may be only on the workers. It is checked in full if it is here too.
  kOnWorkers,
};

// The files that a job needs.
struct JobInputs {
  // May be empty.
  Path weights;
  // For a model that is imported, the bytes that take their place.
  FileBytes converted;
  std::vector<Path> data_roots;
  std::optional<LanguageFiles> language;
  // Tokenised text lies only in this machine's cache.
  bool needs_upload = false;
  // As in a SubmitJobRequest.
  int64_t worker_bytes = 0;
  // These need the data to be here. The fingerprint is sure to be known only for a resume.
  std::optional<job::BatchSchedule> batch_schedule;
  std::optional<data::Fingerprint> fingerprint;
  train::FileSizes file_sizes;
};

// Fills in what depends on the data or the hub, finds all that this machine can know to be wrong
// with a job, and says where in the file.
absl::StatusOr<JobInputs> PrepareJob(job::JobFile& file, DataPlace place,
                                     const Earlier& earlier = {});

// Returns the artifact of the job's data, which it uploads unless the cluster has it.
absl::StatusOr<std::string> UploadData(const rpc::CoordinatorClient& client,
                                       const job::JobFile& file);

// Uploads the checkpoint and whatever else the job cannot start without, and submits them with
// whatever else `request` has.
absl::StatusOr<v1::Job> SubmitJob(const rpc::CoordinatorClient& client, const job::JobFile& file,
                                  const JobInputs& inputs, const Path& checkpoint,
                                  v1::SubmitJobRequest request = {});

}  // namespace lockstep::cli
