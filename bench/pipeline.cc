// Runs a job's data pipeline alone, and prints the images a second.
//
//   pipeline SECONDS JOB.yaml [key.path=value]...

#include <deque>
#include <iostream>

#include <absl/strings/numbers.h>

#include "job/job_file.h"
#include "train/execute/rank_info.h"

namespace lockstep {
namespace {

absl::Status Run(const std::vector<std::string>& arguments) {
  double seconds = 0;
  if (arguments.size() < 2 || !absl::SimpleAtod(arguments[0], &seconds)) {
    return BadInput("usage: pipeline SECONDS JOB.yaml [key.path=value]...");
  }
  ASSIGN_OR_RETURN(const auto file,
                   job::JobFile::Load(arguments[1], {arguments.begin() + 2, arguments.end()}));
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(file.spec(), {}));
  ASSIGN_OR_RETURN(const auto setup, train::Setup::Create(file.spec(), std::move(splits)));
  const job::BatchSchedule& table = setup.batch_schedule;
  std::deque<Range> agenda = {{0, table.steps()}};
  data::Loader loader(*setup.train_collator, train::RankInfo().TrainRequests(setup, agenda),
                      {table.shard_size(), std::max(1, setup.spec.data().threads())});
  const Instant start = Now();
  int64_t step = 0;
  for (; step < table.steps() && Seconds(Now() - start) < seconds; ++step) {
    for (int64_t left = table.Batch(step).size(); left > 0; left -= table.shard_size()) {
      RETURN_IF_ERROR(loader.Next().status());
    }
  }
  std::cout << static_cast<double>(table.SamplesBefore(step)) / Seconds(Now() - start) << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  const absl::Status status = lockstep::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
