#include "server/service.h"

#include <future>

#include "ops/cpu/backend.h"
#include "rpc/host.h"
#include "sync/parameter_client.h"
#include "train/testing.h"

namespace lockstep::server {
namespace {

using train::AwkwardJob;
using train::Transcript;

// Real servers on loopback, for one generation of one job.
class Servers {
 public:
  Servers(int count, int workers, const std::vector<std::string>& settings) {
    task_.set_job("1");
    task_.set_generation(2);
    task_.set_workers(workers);
    *task_.mutable_spec() = job::SmallJob(settings);
    for (int i = 0; i < count; ++i) {
      auto& process = *processes_.emplace_back(std::make_unique<Process>());
      process.service->SetTasks({task_});
      task_.add_server_addresses(process.host->address());
    }
  }

  std::future<Transcript> StartWorker(int rank, const std::vector<std::string>& settings,
                                      int generation = 2) const {
    v1::Task task = task_;
    task.set_rank(rank);
    task.set_generation(generation);
    return std::async(std::launch::async, [=] {
      return train::TrainWith(*ops::cpu::NewBackend(1 + rank % 2), settings, {rank, task.workers()},
                              sync::NewParameterClient(task).get());
    });
  }

 private:
  struct Process {
    telemetry::Metrics metrics{"server"};
    std::unique_ptr<Service> service = Service::Create(2, metrics);
    std::unique_ptr<rpc::Host> host = Must(rpc::Host::Start({}, {service->grpc()}, metrics));
  };

  v1::Task task_;
  std::vector<std::unique_ptr<Process>> processes_;
};

void ExpectSameAsALoneWorker(int servers, int workers, const std::vector<std::string>& settings) {
  SCOPED_TRACE(absl::StrCat(servers, " servers, ", workers, " workers"));
  const Transcript alone = train::TrainWith(*ops::cpu::NewBackend(1), settings);
  const Servers cluster(servers, workers, settings);
  std::vector<std::future<Transcript>> running;
  running.reserve(workers);
  for (int rank = 0; rank < workers; ++rank) running.push_back(cluster.StartWorker(rank, settings));
  for (std::future<Transcript>& future : running) {
    const Transcript worker = future.get();
    EXPECT_TRUE(Must(worker.weights) == Must(alone.weights));
    EXPECT_EQ(worker.progress.train_loss(), alone.progress.train_loss());
    EXPECT_EQ(worker.progress.eval().SerializeAsString(),
              alone.progress.eval().SerializeAsString());
  }
}

TEST(Service, GivesEveryWorkerALoneWorkersBits) {
  for (int workers = 1; workers <= 7; ++workers) {
    ExpectSameAsALoneWorker(1 + workers % 3, workers, AwkwardJob());
  }
  ExpectSameAsALoneWorker(9, 3,
                          AwkwardJob({"optimizer=adamw", "schedule={kind: step, gamma: 0.5}"}));
}

TEST(Service, CarriesATensorOverGrpcsMessageLimit) {
  ExpectSameAsALoneWorker(1, 2, {"model.layers=[flatten, linear: 20000, linear: 4]", "epochs=2"});
}

TEST(Service, RefusesWorkersThatSeeDifferentData) {
  const Servers cluster(1, 2, {});
  auto first = cluster.StartWorker(0, {});
  auto second = cluster.StartWorker(1, {"data.synthetic.classes=3"});
  EXPECT_THAT(first.get().weights, FailsWith("workers 0 and 1 differ in their data"));
  EXPECT_THAT(second.get().weights, FailsWith("workers 0 and 1 differ in their data"));
}

TEST(Service, RefusesAnEarlierGeneration) {
  EXPECT_THAT(Servers(1, 1, {}).StartWorker(0, {}, 1).get().weights,
              FailsWith("does not have generation 1"));
}

TEST(Service, ReleasesTheOthersWhenAWorkerLeaves) {
  const Servers cluster(1, 2, {});
  auto stays = cluster.StartWorker(0, {"epochs=3"});
  EXPECT_OK(cluster.StartWorker(1, {"epochs=1"}).get().weights.status());
  EXPECT_TRUE(absl::IsAborted(stays.get().weights.status()));
}

}  // namespace
}  // namespace lockstep::server
