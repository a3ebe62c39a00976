// Times each kernel of one shard of a job, on one thread of the CPU back end.
//
//   kernels JOB.yaml [key.path=value]...
//
// The kernels run in their real order on real samples, so caches and zeros are as in training.

#include <algorithm>
#include <iostream>

#include <absl/strings/str_format.h>

#include "base/clock.h"
#include "job/job_file.h"
#include "model/weights.h"
#include "ops/cpu/backend.h"
#include "train/lanes.h"
#include "train/seat.h"

namespace lockstep {
namespace {

// The median seconds of each launch.
absl::StatusOr<std::vector<double>> Time(const train::Setup& setup, int64_t samples) {
  const auto backend = ops::cpu::NewBackend(1);
  ASSIGN_OR_RETURN(const auto lanes, train::Lanes::Create(setup, *backend));
  const model::Weights weights = model::Weights::Initial(setup.model, setup.spec.seed());
  RETURN_IF_ERROR(backend->Upload(ops::BytesOf(weights.state), lanes.state()));
  ASSIGN_OR_RETURN(const auto result, backend->Allocate(setup.model.segments().size() * 4));
  std::vector<std::unique_ptr<ops::Recording>> recordings;
  for (const ops::Launch& launch : lanes.Bind(model::Mode::kTrain, samples, 0, result->address())) {
    ASSIGN_OR_RETURN(recordings.emplace_back(), backend->Record({{ops::Branch{launch}}}));
  }
  ASSIGN_OR_RETURN(const auto nothing, backend->Record({}));

  std::deque<Range> agenda = {{0, 1}};
  data::Loader loader(*setup.train_packer, train::Seat().TrainRequests(setup, agenda), {samples});
  RETURN_IF_ERROR(lanes.Run(loader, 1, *nothing));
  std::vector<std::vector<double>> times(recordings.size());
  for (const Instant end = Now() + std::chrono::seconds(2); Now() < end;) {
    for (size_t i = 0; i < recordings.size(); ++i) {
      const Instant start = Now();
      RETURN_IF_ERROR(recordings[i]->Replay());
      times[i].push_back(Seconds(Now() - start));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& seconds : times) {
    std::ranges::sort(seconds);
    medians.push_back(seconds[seconds.size() / 2]);
  }
  return medians;
}

absl::Status Run(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return BadInput("usage: kernels JOB.yaml [key.path=value]...");
  ASSIGN_OR_RETURN(const auto file,
                   job::JobFile::Load(arguments[0], {arguments.begin() + 1, arguments.end()}));
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(file.spec().data(), {}));
  ASSIGN_OR_RETURN(const auto setup, train::Setup::Create(file.spec(), std::move(splits)));
  const int64_t samples = std::min(setup.timetable.shard_size(), setup.timetable.Batch(0).size());
  ASSIGN_OR_RETURN(const model::Graph graph, setup.model.BuildGraph(model::Mode::kTrain, samples));
  ASSIGN_OR_RETURN(const std::vector<double> seconds, Time(setup, samples));

  std::cout << absl::StrFormat("%-20s %-18s %9s %8s\n", "kernel", "output", "us", "GFLOP/s");
  size_t index = 0;
  double total = 0;
  for (const model::Node& node : graph.nodes()) {
    if (std::holds_alternative<ops::Reshape>(node.op)) continue;
    const ops::Signature signature = graph.signature(node);
    const double taken = seconds[index++];
    total += taken;
    std::cout << absl::StrFormat(
        "%-20s %-18s %9.1f %8.1f\n", ops::NameOf(node.op),
        ops::ToString(signature.outputs[0].shape), taken * 1e6,
        static_cast<double>(ops::FlopsOf(node.op, signature)) / taken / 1e9);
  }
  std::cout << absl::StrFormat("%-39s %9.1f\n", "total", total * 1e6);
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  const absl::Status status = lockstep::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
