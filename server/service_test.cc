#include "server/service.h"

#include "ops/cpu/backend.h"
#include "rpc/access.h"
#include "rpc/host.h"
#include "sync/parameter_client.h"
#include "train/testing.h"

namespace lockstep::server {
namespace {

using train::AwkwardJob;
using train::TestCrew;
using train::TrainResult;

TrainResult Alone(const std::vector<std::string>& settings) {
  return train::TrainWith(*ops::cpu::NewBackend(1), settings);
}

// Real servers on loopback, and the workers of one job.
class Cluster {
 public:
  Cluster(int servers, int workers, const std::vector<std::string>& settings) : crew(settings) {
    task_.set_job("1");
    *task_.mutable_spec() = job::SmallJob(settings);
    for (int i = 0; i < servers; ++i) {
      task_.add_server_addresses(processes_.emplace_back().host->address());
    }
    for (int rank = 0; rank < workers; ++rank) crew.Add(ops::cpu::NewBackend(1 + rank % 2));
  }

  TestCrew::Connect NextGeneration() {
    task_.set_generation(task_.generation() + 1);
    task_.set_workers(crew.size());
    for (const Process& process : processes_) process.service->SetTasks({task_});
    return [task = task_](int rank, int /*workers*/, const std::stop_token& stop) {
      v1::Task own = task;
      own.set_rank(rank);
      return sync::NewParameterClient(own, std::chrono::seconds(60), stop);
    };
  }

  std::vector<TrainResult> Run() { return crew.Run(NextGeneration()); }

  TestCrew crew;

 private:
  struct Process {
    telemetry::Metrics metrics{"server"};
    std::unique_ptr<Service> service = Service::Create(2, metrics);
    std::unique_ptr<rpc::Host> host = [this] {
      rpc::UseToken("test");
      return Must(rpc::Host::Start({}, {service->grpc()}, metrics));
    }();
  };

  v1::Task task_;
  std::list<Process> processes_;
};

void ExpectSameAsALoneWorker(int servers, int workers, const std::vector<std::string>& settings) {
  SCOPED_TRACE(absl::StrCat(servers, " servers, ", workers, " workers"));
  const TrainResult alone = Alone(settings);
  for (const TrainResult& worker : Cluster(servers, workers, settings).Run()) {
    ExpectSameResult(worker, alone);
  }
}

TEST(Service, GivesEveryWorkerALoneWorkersBits) {
  for (int workers = 1; workers <= 7; ++workers) {
    ExpectSameAsALoneWorker(1 + workers % 3, workers, AwkwardJob());
  }
  ExpectSameAsALoneWorker(
      9, 3,
      AwkwardJob({"optimizer={kind: adamw, clip_norm: 0.5}", "schedule={kind: step, gamma: 0.5}",
                  "start_epoch=1", "optimizer.no_decay=1d", "model.freeze=[1, 9]",
                  "optimizer.groups=[{match: 3, lr: 0.1}]", "data.mixup=1"}));
}

TEST(Service, CarriesATensorOverGrpcsMessageLimit) {
  ExpectSameAsALoneWorker(1, 2, {"model.layers=[flatten, linear: 20000, linear: 4]", "epochs=2"});
}

TEST(Service, RefusesAnEarlierGeneration) {
  Cluster cluster(1, 1, {});
  const TestCrew::Connect stale = cluster.NextGeneration();
  cluster.NextGeneration();
  EXPECT_THAT(cluster.crew.Run(stale)[0].weights, FailsWith("does not have generation 1"));
}

// The last bucket lies on the first server alone, so a worker that is cut off before it leaves the
// second server a step ahead.
std::vector<std::string> WideJob(std::vector<std::string> more) {
  more.insert(more.begin(),
              {"model.layers.8.linear=700", "model.layers.10=linear: 60", "epochs=9"});
  return AwkwardJob(more);
}

void CutOffWorkers(Cluster& cluster) {
  RandomStream random(2, 0);
  for (int calls = 0; calls < 28; ++calls) {
    const int victim = static_cast<int>(random.Below(3));
    cluster.crew.Run(cluster.NextGeneration(), victim, calls);
    cluster.crew.Remove(victim);
    cluster.crew.Add(ops::cpu::NewBackend(1));
  }
}

TEST(Service, AppliesEachStepOnceWhereverAWorkerIsCutOff) {
  for (const char* optimizer : {"optimizer=adam", "optimizer={kind: adam, clip_norm: 0.5}"}) {
    const std::vector<std::string> job = WideJob({optimizer});
    const TrainResult alone = Alone(job);
    Cluster cluster(2, 3, job);
    CutOffWorkers(cluster);
    const TrainResult saved = cluster.crew.Run(cluster.NextGeneration(), -1, 0, true)[0];
    ASSERT_GT(saved.progress.steps(), 2);
    const train::Origin origin = {train::Origin::Kind::kOwnCheckpoint,
                                  saved.checkpoints.at(saved.progress.steps())};
    ExpectSameResult(train::TrainWith(*ops::cpu::NewBackend(1), job, origin), alone);
    for (const TrainResult& worker : cluster.Run()) ExpectSameResult(worker, alone);
  }
}

// With no staleness allowed the steps are taken in order, so any that is lost or repeated shows.
TEST(Service, BoundsStalenessAndTakesEachAsynchronousStepOnce) {
  for (const char* optimizer : {"optimizer=adam", "optimizer={kind: adam, clip_norm: 0.5}"}) {
    const std::vector<std::string> job = WideJob({optimizer, "sync.staleness=0"});
    const TrainResult alone = Alone(job);
    Cluster cluster(1, 3, job);
    CutOffWorkers(cluster);
    for (const TrainResult& worker : cluster.Run()) ExpectSameResult(worker, alone);
  }
}

TEST(Service, LearnsInEveryModeThatGivesTheGuaranteeUp) {
  for (const char* mode : {"sync.mode=async", "sync.staleness=2", "sync.compression=fp16",
                           "sync.compression=bf16", "sync.compression=top_k"}) {
    const std::vector<TrainResult> workers =
        Cluster(2, 3,
                {"model.layers=[flatten, linear: 40, batch_norm, relu, linear: 4]", mode,
                 "data.synthetic.samples=2000", "epochs=4", "shard_size=16", "optimizer.lr=0.1"})
            .Run();
    for (const TrainResult& worker : workers) ExpectSameResult(worker, workers[0]);
    EXPECT_EQ(workers[0].progress.steps(), 128);
    EXPECT_GT(workers[0].progress.eval().metrics().at("top1"), 0.9) << mode;
  }
}

}  // namespace
}  // namespace lockstep::server
