// Trains a job on the first GPU and prints its metrics as JSON. It is `lockstep train` with one
// worker, less the cluster around it, so that the bundle needs no gRPC.

#include <iostream>

#include <absl/strings/str_format.h>

#include "job/job_file.h"
#include "ops/cuda/loader.h"
#include "train/loop.h"

namespace lockstep::bench {
namespace {

struct LatestProgress : train::SilentObserver {
  void OnProgress(const v1::Progress& progress) override { latest = progress; }

  v1::Progress latest;
};

absl::Status Run(const Path& job_file, const std::vector<std::string>& settings) {
  ASSIGN_OR_RETURN(const job::JobFile job, job::JobFile::Load(job_file, settings));
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(job.spec(), {}));
  ASSIGN_OR_RETURN(const train::Setup setup, train::Setup::Create(job.spec(), std::move(splits)));
  ASSIGN_OR_RETURN(const auto backend, ops::cuda::LoadBackend({}));
  LatestProgress observer;
  ASSIGN_OR_RETURN(const auto training, train::TrainLoop::Create(setup, *backend, observer));
  RETURN_IF_ERROR(training->Run({}));
  std::cout << absl::StrFormat(R"({"device": "%s", "samples_per_second": %.1f, "top1": %.4f})",
                               observer.latest.device(), observer.latest.samples_per_second(),
                               observer.latest.eval().metrics().at("top1"))
            << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep::bench

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: train JOB.yaml [key.path=value]...\n";
    return 2;
  }
  const absl::Status status = lockstep::bench::Run(argv[1], {argv + 2, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
