#include "sync/allreduce.h"

#include <csignal>
#include <mutex>
#include <ranges>
#include <set>

#include "ops/cpu/backend.h"
#include "ops/cuda/testing.h"
#include "sync/testing.h"
#include "sync/tls_group.h"
#include "sync/ucc.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

using Group = std::unique_ptr<ops::Collectives>;

// Is lost instead of starting an operation, once it has started a number of them.
class FailingGroup : public ops::Collectives {
 public:
  FailingGroup(Group inner, int operations) : inner_(std::move(inner)), operations_(operations) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  std::string transport() const override { return inner_->transport(); }
  bool uses_network() const override { return inner_->uses_network(); }
  bool encrypted() const override { return inner_->encrypted(); }
  absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                             std::span<const Range> received) override {
    return Lost() ? Loss() : inner_->StartAllToAll(from, sent, to, received);
  }
  absl::Status StartBroadcast(std::span<float> values, int root) override {
    return Lost() ? Loss() : inner_->StartBroadcast(values, root);
  }
  absl::Status StartSum(std::span<float> values) override {
    return Lost() ? Loss() : inner_->StartSum(values);
  }
  absl::StatusOr<bool> Poll() override { return inner_->Poll(); }

 private:
  bool Lost() { return operations_-- == 0; }
  static absl::Status Loss() { return absl::AbortedError("cut off"); }

  Group inner_;
  int operations_;
};

// The last rank is lost after `operations`, unless that is negative.
TestCrew::Connect ByUcc(sync::SumOrder order = sync::SumOrder::kFixed, int operations = -1) {
  static std::once_flag once;
  std::call_once(once, [] { sync::ConfigureUcc("lo", ""); });
  return [order, operations, room = std::make_shared<sync::RendezvousRoom>()](
             int rank, int workers,
             const std::stop_token& stop) -> absl::StatusOr<std::unique_ptr<sync::Exchange>> {
    const sync::RendezvousInfo me = {"", "", rank, workers, std::chrono::seconds(60), stop};
    ASSIGN_OR_RETURN(auto group,
                     sync::NewUccGroup(std::make_unique<sync::LocalRendezvous>(room, me), me));
    if (rank == workers - 1) group = std::make_unique<FailingGroup>(std::move(group), operations);
    return sync::NewAllreduce(std::move(group), order, stop);
  };
}

TestCrew::Connect ByTls(sync::SumOrder order) {
  std::signal(SIGPIPE, SIG_IGN);
  return [order, room = std::make_shared<sync::RendezvousRoom>()](
             int rank, int workers,
             const std::stop_token& stop) -> absl::StatusOr<std::unique_ptr<sync::Exchange>> {
    const sync::RendezvousInfo me = {"", "", rank, workers, std::chrono::seconds(60), stop};
    ASSIGN_OR_RETURN(
        auto group,
        sync::NewTlsGroup(std::make_unique<sync::LocalRendezvous>(room, me), me, "127.0.0.1", ""));
    return sync::NewAllreduce(std::move(group), order, stop);
  };
}

// Several buckets.
std::vector<std::string> WideJob(std::vector<std::string> more = {}) {
  more.insert(more.begin(), {"model.layers.8.linear=700", "model.layers.10=linear: 60",
                             "optimizer={kind: adamw, clip_norm: 0.5}"});
  return AwkwardJob(more);
}

// Has memory that the exchange must not touch directly, as a GPU's is.
class DistantBackend final : public ForwardingBackend {
 public:
  DistantBackend() : ForwardingBackend(ops::cpu::NewBackend(1)) {}

  bool reads_host_memory() const override { return false; }
};

TestCrew CrewOf(int workers, const std::vector<std::string>& settings) {
  TestCrew crew(settings);
  for (int rank = 0; rank < workers; ++rank) {
    crew.Add(rank == 1 ? std::make_unique<DistantBackend>() : ops::cpu::NewBackend(2 - rank % 2));
  }
  return crew;
}

TEST(Allreduce, GivesEveryWorkerALoneWorkersBits) {
  ASSERT_GT(SetupFor(WideJob()).program.Buckets().size(), 2);
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), WideJob());
  for (int workers = 2; workers <= 7; ++workers) {
    SCOPED_TRACE(workers);
    for (const TrainResult& worker : CrewOf(workers, WideJob()).Run(ByUcc())) {
      ExpectSameResult(worker, alone);
      EXPECT_EQ(worker.progress.transport(), "ucc (shared memory)");
    }
  }
}

TestCrew CrewOnOneMachine(int workers, const std::vector<std::string>& settings) {
  TestCrew crew(settings);
  for (int rank = 0; rank < workers; ++rank) crew.Add(ops::cpu::NewBackend(2 - rank % 2));
  return crew;
}

// With idle workers, with several sums each, and with a state too small for all to have a slice.
TEST(SharedSum, GivesEveryWorkerALoneWorkersBitsAndHashes) {
  for (const auto& job : {WideJob({"precision=bf16"}), AwkwardJob({"shard_size=2"})}) {
    const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
    for (const int workers : {2, 3, 5, 9}) {
      SCOPED_TRACE(workers);
      for (const TrainResult& worker : CrewOnOneMachine(workers, job).Run(ByUcc())) {
        ExpectSameResult(worker, alone);
        EXPECT_EQ(worker.progress.transport(), "shared memory");
        EXPECT_EQ(worker.progress.state_hash(), alone.progress.state_hash());
      }
    }
  }
}

TEST(SharedSum, LetsSurvivorsAndNewcomersGoOnFromWhereverAWorkerIsCutOff) {
  const std::vector<std::string> job = AwkwardJob({"epochs=14"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  TestCrew crew = CrewOnOneMachine(3, job);
  for (int calls = 8; calls < 30; ++calls) {
    const int victim = calls % 3;
    EXPECT_THAT(crew.Run(ByUcc(), victim, calls)[victim].weights, FailsWith("cut off"));
    if (calls % 2 == 1) continue;
    crew.Remove(victim);
    crew.Add(ops::cpu::NewBackend(1));
  }
  for (const TrainResult& worker : crew.Run(ByUcc())) {
    ExpectSameResult(worker, alone);
    EXPECT_EQ(worker.progress.state_hash(), alone.progress.state_hash());
  }
}

// Adds a little to a weight's gradient: whenever `faults` says, which is asked for each.
class FaultyBackend final : public ForwardingBackend {
 public:
  explicit FaultyBackend(std::function<bool()> faults)
      : ForwardingBackend(ops::cpu::NewBackend(1)), faults_(std::move(faults)) {}

  absl::StatusOr<std::unique_ptr<ops::Kernel>> Compile(const ops::Op& op,
                                                       const ops::Signature& signature) override {
    auto kernel = ForwardingBackend::Compile(op, signature);
    if (op.name() == "linear_weight_grad") gradients_.insert(kernel->get());
    return kernel;
  }

  absl::StatusOr<std::unique_ptr<ops::Recording>> Record(ops::Program program) override {
    auto recording = std::make_unique<Faulty>(faults_);
    for (const ops::Launch& launch : program | std::views::join | std::views::join) {
      if (gradients_.contains(launch.kernel)) recording->gradient = launch.operands.output(0);
    }
    ASSIGN_OR_RETURN(recording->inner, ForwardingBackend::Record(std::move(program)));
    return recording;
  }

 private:
  struct Faulty : ops::Recording {
    explicit Faulty(const std::function<bool()>& faults) : faults(faults) {}

    absl::Status Replay() override {
      RETURN_IF_ERROR(inner->Replay());
      if (gradient != nullptr && faults()) *gradient += 1e-6F;
      return absl::OkStatus();
    }
    absl::Status Trace(Tracer& /*tracer*/) override { return Replay(); }

    const std::function<bool()>& faults;
    std::unique_ptr<ops::Recording> inner;
    float* gradient = nullptr;
  };

  const std::function<bool()> faults_;
  std::set<const ops::Kernel*> gradients_;
};

std::vector<std::string> SavingJob() {
  return AwkwardJob({"checkpoint.every_steps=2", "epochs=4"});
}

// The last worker is faulty. The tickets are 100 and up.
std::vector<TrainResult> WithAFaultyWorker(int workers, std::function<bool()> faults) {
  TestCrew crew = CrewOnOneMachine(workers - 1, SavingJob());
  crew.Add(std::make_unique<FaultyBackend>(std::move(faults)));
  return crew.Run(ByUcc());
}

void ExpectBlame(const std::vector<TrainResult>& workers, bool settled,
                 const std::vector<int64_t>& tickets) {
  const auto found = std::ranges::find_if(workers, [](auto& it) { return !!it.disagreement; });
  ASSERT_NE(found, workers.end());
  const v1::Disagreement disagreement = found->disagreement.value_or(v1::Disagreement());
  EXPECT_EQ(disagreement.settled(), settled);
  EXPECT_THAT(disagreement.tickets(), testing::ElementsAreArray(tickets));
  for (const TrainResult& worker : workers) EXPECT_FALSE(worker.weights.ok());
}

TEST(SpotChecks, LetNoCheckpointHoldTheWorkOfAWorkerThatHasGoneBad) {
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), SavingJob());
  const auto hash = [](const std::string& file) {
    return Must(VerifiedManifest(file)).progress().state_hash();
  };
  size_t saved = 0;
  for (const int sound : {0, 3, 7, 10}) {
    const auto workers = WithAFaultyWorker(3, [left = sound]() mutable { return left-- <= 0; });
    ExpectBlame(workers, true, {102});
    for (const auto& [steps, file] : workers[0].checkpoints)
      EXPECT_EQ(hash(file), hash(alone.checkpoints.at(steps)));
    saved += workers[0].checkpoints.size();
  }
  EXPECT_GT(saved, 0);
}

TEST(SpotChecks, SettleBetweenTwoWorkersOnlyIfOneContradictsItself) {
  ExpectBlame(WithAFaultyWorker(2, [once = true]() mutable { return std::exchange(once, false); }),
              true, {101});
  ExpectBlame(WithAFaultyWorker(2, [] { return true; }), false, {100, 101});
}

// Its largest layer has several blocks and is a group of its own, and its first linear layer is
// stored permuted.
std::vector<std::string> DeepJob(std::vector<std::string> more) {
  more.insert(more.begin(), {"model.layers.8.linear=4200", "model.layers.10=linear: 1000",
                             "max_steps=3", "optimizer={kind: adamw, clip_norm: 0.5}"});
  return AwkwardJob(more);
}

TEST(Chain, GivesEveryWorkerALoneWorkersBitsAndIsCloseToTheTree) {
  const std::vector<std::string> job = DeepJob({"sync.order=chain"});
  ASSERT_GT(SetupFor(job).program.ResultGroups().size(), 1);
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(2), job);
  for (const TrainResult& worker : CrewOf(3, job).Run(ByUcc())) ExpectSameResult(worker, alone);

  const std::vector<std::string> small = WideJob({"sync.order=chain"});
  const TrainResult small_alone = TrainWith(*ops::cpu::NewBackend(1), small);
  for (const int workers : {2, 4, 9}) {
    for (const TrainResult& worker : CrewOf(workers, small).Run(ByTls(sync::SumOrder::kFixed)))
      ExpectSameResult(worker, small_alone);
  }
  const TrainResult tree = TrainWith(*ops::cpu::NewBackend(1), AwkwardJob());
  const TrainResult chain = TrainWith(*ops::cpu::NewBackend(1), AwkwardJob({"sync.order=chain"}));
  EXPECT_FALSE(Must(chain.weights) == Must(tree.weights));
  EXPECT_NEAR(chain.progress.eval().loss(), tree.progress.eval().loss(), 1e-4);
}

TEST(Chain, GoesOnFromWhereverAWorkerIsCutOff) {
  const std::vector<std::string> job = AwkwardJob({"sync.order=chain", "epochs=12"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  TestCrew crew = CrewOf(3, job);
  for (int calls = 10; calls < 32; ++calls) {
    EXPECT_THAT(crew.Run(ByUcc(), calls % 3, calls)[calls % 3].weights, FailsWith("cut off"));
    if (calls % 2 == 1) continue;
    crew.Remove(calls % 3);
    crew.Add(ops::cpu::NewBackend(1));
  }
  for (const TrainResult& worker : crew.Run(ByUcc())) ExpectSameResult(worker, alone);
}

TEST(Zero, GivesTheBitsOfAWholeOptimizerAndCheckpointsThatAnyWorkersResume) {
  int workers = 0;
  for (const std::string order : {"sync.order=tree", "sync.order=chain"}) {
    for (const std::string setting :
         {"optimizer={kind: adamw, clip_norm: 0.5}", "optimizer=lamb", "optimizer=muon",
          "ema={decay: 0.5}", "precision=fp16",
          "optimizer={lr: 0.1, no_decay: ['*.bias'], weight_decay: 0.1}"}) {
      SCOPED_TRACE(absl::StrCat(order, " ", setting));
      std::vector<std::string> job = AwkwardJob({order, setting, "checkpoint.every_steps=4"});
      const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
      job.emplace_back("sync.zero=1");
      workers = 2 + (workers + 1) % 3;
      const std::vector<TrainResult> sliced =
          CrewOf(workers, job).Run(ByTls(sync::SumOrder::kFixed));
      for (const TrainResult& worker : sliced) ExpectSameResult(worker, alone);

      const Origin origin = {Origin::Kind::kOwnCheckpoint, JoinedCheckpoint(sliced, 4)};
      ExpectSameResult(TrainWith(*ops::cpu::NewBackend(1), job, origin), alone);
      TestCrew others(job);
      for (int rank = 0; rank <= workers; ++rank) others.Add(ops::cpu::NewBackend(1), origin);
      ExpectSameResult(others.Run(ByTls(sync::SumOrder::kFixed))[0], alone);
    }
  }
}

TEST(Zero, SharesOutLargeTensorsEvenly) {
  std::vector<std::string> job = DeepJob({"sync.order=chain", "max_steps=2"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(2), job);
  job.emplace_back("sync.zero=1");
  const std::vector<TrainResult> sliced = CrewOnOneMachine(3, job).Run(ByUcc());
  const std::string& whole = alone.checkpoints.at(2);
  for (const TrainResult& worker : sliced) {
    ExpectSameResult(worker, alone);
    EXPECT_NEAR(worker.checkpoints.at(2).size(), whole.size() / 3., whole.size() * 0.05);
    // The weights, and a third of the sum and of two moments.
    EXPECT_NEAR(worker.progress.state_bytes(), alone.progress.state_bytes() / 2.,
                alone.progress.state_bytes() * 0.05);
  }
  const std::string joined = JoinedCheckpoint(sliced, 2);
  const Checkpoint theirs = Must(Checkpoint::Open(whole));
  for (const auto& [name, tensor] : Must(Checkpoint::Open(joined)).moments)
    EXPECT_TRUE(tensor.bytes == theirs.moments.at(name).bytes) << name;
}

// Is lost once it has had some pieces of a state.
TestCrew::Connect CuttingHandOver(int pieces, int& seen) {
  class Counting final : public FailingGroup {
   public:
    Counting(Group inner, int pieces, int& seen)
        : FailingGroup(std::move(inner), -1), pieces_(pieces), seen_(seen) {}
    absl::Status StartBroadcast(std::span<float> values, int root) override {
      return seen_++ == pieces_ ? absl::AbortedError("cut off")
                                : FailingGroup::StartBroadcast(values, root);
    }

   private:
    const int pieces_;
    int& seen_;
  };
  return [pieces, &seen, room = std::make_shared<sync::RendezvousRoom>()](
             int rank, int workers,
             const std::stop_token& stop) -> absl::StatusOr<std::unique_ptr<sync::Exchange>> {
    const sync::RendezvousInfo me = {"", "", rank, workers, std::chrono::seconds(60), stop};
    ASSIGN_OR_RETURN(
        auto group,
        sync::NewTlsGroup(std::make_unique<sync::LocalRendezvous>(room, me), me, "127.0.0.1", ""));
    if (rank == workers - 1) group = std::make_unique<Counting>(std::move(group), pieces, seen);
    return sync::NewAllreduce(std::move(group), sync::SumOrder::kFixed, stop);
  };
}

TEST(HandOver, SkipsLevelWorkersAndNeverTrainsOnAHalfOfOne) {
  std::signal(SIGPIPE, SIG_IGN);
  const std::vector<std::string> job = DeepJob({"max_steps=2", "checkpoint.every_steps=1"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(2), job);
  const Origin ahead = {Origin::Kind::kOwnCheckpoint, alone.checkpoints.at(1)};
  int seen = 0;
  TestCrew level(job);
  for (int rank = 0; rank < 2; ++rank) level.Add(ops::cpu::NewBackend(1), ahead);
  ExpectSameResult(level.Run(CuttingHandOver(-1, seen))[1], alone);
  EXPECT_EQ(seen, 0);

  for (const bool giver_stays : {true, false}) {
    TestCrew crew(job);
    crew.Add(ops::cpu::NewBackend(1), ahead);
    crew.Add(ops::cpu::NewBackend(1));
    EXPECT_THAT(crew.Run(CuttingHandOver(2, seen = 0))[1].weights, FailsWith("cut off"));
    if (giver_stays) {
      ExpectSameResult(crew.Run(CuttingHandOver(-1, seen))[1], alone);
    } else {
      crew.Remove(0);
      EXPECT_THAT(crew.Run(CuttingHandOver(-1, seen))[0].weights,
                  FailsWith("handing its state over is gone"));
    }
  }
}

TEST(Allreduce, GivesTheSameBitsOverTls) {
  const std::vector<std::string> job = WideJob({"shard_size=2"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  // TLS has no sum of its own, so it keeps to the order even where it need not.
  for (const auto& [workers, order] : {std::pair{2, sync::SumOrder::kFixed},
                                       {3, sync::SumOrder::kAny},
                                       {11, sync::SumOrder::kFixed}}) {
    SCOPED_TRACE(workers);
    for (const TrainResult& worker : CrewOf(workers, job).Run(ByTls(order)))
      ExpectSameResult(worker, alone);
  }
}

// More than ops::kFanIn, with shard ranges that are not subtrees.
TEST(Allreduce, GoesInStagesAmongManyWorkers) {
  const std::vector<std::string> job = WideJob({"shard_size=2", "batch_size=45", "max_steps=3"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  for (const TrainResult& worker : CrewOf(10, job).Run(ByUcc())) ExpectSameResult(worker, alone);
}

TEST(Allreduce, CarriesFp8ThroughStages) {
  const std::vector<std::string> job = WideJob(
      {"shard_size=2", "batch_size=40", "max_steps=1", "precision=fp8_o2", "optimizer={lr: 0.1}"});
  const std::vector<TrainResult> many = CrewOf(10, job).Run(ByUcc());
  for (const TrainResult& worker : many) ExpectSameResult(worker, many[0]);
  EXPECT_LT(UpdateError(many[0], TrainWith(*ops::cpu::NewBackend(1), job), job), 0.1);
}

TEST(Allreduce, GoesOnFromWhereverAWorkerIsCutOff) {
  const std::vector<std::string> job = WideJob({"epochs=8"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  TestCrew crew = CrewOf(3, job);
  RandomStream random(1, 0);
  for (int calls = 0; calls < 26; ++calls) {
    const int victim = static_cast<int>(random.Below(3));
    EXPECT_THAT(crew.Run(ByUcc(), victim, calls)[victim].weights, FailsWith("cut off"));
    if (calls % 2 == 1) continue;
    crew.Remove(victim);
    crew.Add(ops::cpu::NewBackend(1));
  }
  const std::vector<TrainResult> saved = crew.Run(ByUcc(), -1, 0, /*only_save=*/true);
  ASSERT_GT(saved[0].progress.steps(), 2);
  const std::string& file = saved[0].checkpoints.at(saved[0].progress.steps());
  ExpectSameResult(TrainWith(*ops::cpu::NewBackend(1), job, {Origin::Kind::kOwnCheckpoint, file}),
                   alone);
  for (const TrainResult& worker : crew.Run(ByUcc())) ExpectSameResult(worker, alone);
}

// The first worker gets about two epochs ahead of a newcomer, and is gone once that is cut off.
TrainResult NewcomerGoesOnAlone(const std::vector<std::string>& job, int operations) {
  TestCrew crew = CrewOf(2, job);
  EXPECT_GT(crew.Run(ByUcc(), 1, 60)[0].progress.steps(), 3);
  crew.Remove(1);
  crew.Add(ops::cpu::NewBackend(1));
  EXPECT_THAT(crew.Run(ByUcc(sync::SumOrder::kFixed, operations))[1].weights, FailsWith("cut off"));
  crew.Remove(0);
  return crew.Run(ByUcc())[0];
}

TEST(Allreduce, KeepsStateAndStepsTogetherWhereverAJoinIsCutOff) {
  const std::vector<std::string> job = AwkwardJob({"epochs=6"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  for (int operations = 0; operations < 20; ++operations) {
    SCOPED_TRACE(operations);
    ExpectSameResult(NewcomerGoesOnAlone(job, operations), alone);
  }
}

TEST(Allreduce, StopsEarlyAsALoneWorkerOrSaysThatEvaluationsAreLost) {
  const std::vector<std::string> job = AwkwardJob({"epochs=9", "early_stopping=6"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  int losses = 0;
  for (int operations = 4; operations < 20; ++operations) {
    const TrainResult newcomer = NewcomerGoesOnAlone(job, operations);
    if (newcomer.weights.ok()) {
      ExpectSameResult(newcomer, alone);
      EXPECT_EQ(newcomer.progress.improved_at(), alone.progress.improved_at());
    } else {
      EXPECT_THAT(newcomer.weights, FailsWith("early_stopping"));
      ++losses;
    }
  }
  // Between the state and the evaluations.
  EXPECT_GE(losses, 2);
}

// Whether the GPUs are the emulator's.
class ByNccl : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    const absl::Status status = ops::cuda::LoadForTest(GetParam(), {1}).status();
    if (absl::IsUnavailable(status)) GTEST_SKIP() << "needs two GPUs: " << status.message();
  }

  static std::unique_ptr<ops::Backend> Gpu(int index) {
    return Must(ops::cuda::LoadForTest(GetParam(), {index}));
  }

  static TestCrew Crew(const std::vector<std::string>& job) {
    TestCrew crew(job);
    for (int index = 0; index < (GetParam() ? 3 : 2); ++index) crew.Add(Gpu(index));
    return crew;
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, ByNccl, testing::Bool(),
                         [](const testing::TestParamInfo<bool>& emulator) {
                           return emulator.param ? "Emulator" : "Gpu";
                         });

TEST_P(ByNccl, GoesOnFromWhereverAWorkerIsCutOff) {
  const std::vector<std::string> job = WideJob({"precision=bf16", "epochs=3"});
  TestCrew crew = Crew(job);
  for (int calls = 8; calls < 18; ++calls) {
    EXPECT_THAT(crew.Run(ByUcc(), calls % 2, calls)[calls % 2].weights, FailsWith("cut off"));
  }
  const TrainResult alone = TrainWith(*Gpu(0), job);
  for (const TrainResult& worker : crew.Run(ByUcc())) {
    ExpectSameResult(worker, alone);
    EXPECT_EQ(worker.progress.transport(), "nccl");
  }
}

TEST_P(ByNccl, AddsAChainAndSlicesTheOptimizer) {
  for (const std::string order : {"sync.order=tree", "sync.order=chain"}) {
    std::vector<std::string> job =
        AwkwardJob({order, "max_steps=2", "optimizer={kind: adamw, clip_norm: 0.5}"});
    const TrainResult alone = TrainWith(*Gpu(0), job);
    for (const char* zero : {"sync.zero=0", "sync.zero=1"}) {
      job.emplace_back(zero);
      for (const TrainResult& worker : Crew(job).Run(ByUcc())) {
        ExpectSameResult(worker, alone);
        EXPECT_EQ(worker.progress.transport(), "nccl");
      }
    }
  }
}

TEST_P(ByNccl, KeepsTheWorkersEqualAndCloseWithoutTheGuarantee) {
  for (const auto& [setting, tolerance] :
       {std::pair{"reproducible=false", 1e-4}, {"precision=fp8_o2", 0.1}}) {
    const std::vector<std::string> job = AwkwardJob({setting, "max_steps=1", "optimizer.lr=0.5"});
    const std::vector<TrainResult> workers = Crew(job).Run(ByUcc(sync::SumOrder::kAny));
    for (const TrainResult& worker : workers) ExpectSameResult(worker, workers[0]);
    EXPECT_LT(UpdateError(workers[0], TrainWith(*Gpu(0), job), job), tolerance) << setting;
  }
}

TEST(Allreduce, InTheLibrarysOrderKeepsTheWorkersEqualAndClose) {
  const std::vector<std::string> job = AwkwardJob({"reproducible=false"});
  const TrainResult alone = TrainWith(*ops::cpu::NewBackend(1), job);
  const std::vector<TrainResult> workers = CrewOf(5, job).Run(ByUcc(sync::SumOrder::kAny));
  for (const TrainResult& worker : workers) ExpectSameResult(worker, workers[0]);
  EXPECT_NEAR(workers[0].progress.eval().loss(), alone.progress.eval().loss(), 1e-4);
}

}  // namespace
}  // namespace lockstep::train

// For LeakSanitizer: no group is ever taken apart, as sync/ucc.h explains.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libucs.so\nleak:libuct.so"; }
