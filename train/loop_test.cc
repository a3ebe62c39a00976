#include "train/loop.h"

#include <atomic>
#include <cstdlib>
#include <new>

#include "model/safetensors.h"
#include "ops/cpu/backend.h"
#include "ops/reference/backend.h"
#include "train/checkpoint/format.h"
#include "train/execute/needs.h"
#include "train/execute/step_executor.h"
#include "train/testing.h"

namespace {
thread_local int64_t allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
// A sanitizer's own would not pair with these deletes.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace lockstep::train {
namespace {

TrainResult OnCpu(int threads, const std::vector<std::string>& settings) {
  return TrainWith(*ops::cpu::NewBackend(threads), settings);
}

TEST(Train, GivesTheSameBitsOnAnyNumberOfThreads) {
  const TrainResult one = OnCpu(1, AwkwardJob());
  for (const int threads : {2, 3, 5, 16}) {
    const TrainResult many = OnCpu(threads, AwkwardJob({absl::StrCat("data.threads=", threads)}));
    EXPECT_TRUE(Must(many.weights) == Must(one.weights)) << threads << " threads";
    EXPECT_EQ(many.progress.eval().loss(), one.progress.eval().loss());
  }
  EXPECT_FALSE(Must(OnCpu(1, AwkwardJob({"seed=1"})).weights) == Must(one.weights));
}

TEST(Train, FollowsTheReference) {
  const std::string fast = Must(OnCpu(2, AwkwardJob()).weights);
  const std::string plain = Must(TrainWith(*ops::reference::NewBackend(), AwkwardJob()).weights);
  const model::StoredTensors want = Must(model::ParseSafetensors(plain));
  for (const auto& [name, tensor] : Must(model::ParseSafetensors(fast))) {
    if (tensor.dtype != "F32") continue;
    EXPECT_THAT(Must(model::ToFloats(tensor)),
                testing::Pointwise(testing::FloatNear(1e-3F), Must(model::ToFloats(want.at(name)))))
        << name;
  }
}

TEST(Train, LearnsAndReportsAsItGoes) {
  const TrainResult run = OnCpu(2, {"data.synthetic.samples=2000", "epochs=3", "optimizer.lr=0.5",
                                    "schedule={kind: step, gamma: 0.5}", "log.every_steps=40"});
  EXPECT_EQ(run.progress.steps(), 96);
  EXPECT_EQ(run.progress.eval().samples(), 400);
  EXPECT_GT(run.progress.eval().metrics().at("top1"), 0.9);
  EXPECT_EQ(run.progress.eval().metrics().at("top5"), 1);
  std::vector<std::string> lines;
  for (const v1::JobEvent& event : run.events) {
    if (event.has_evaluated()) lines.push_back(absl::StrCat("epoch ", event.evaluated().epoch()));
    if (event.has_logged()) {
      lines.push_back(absl::StrCat(event.logged().steps(), " at ", event.logged().learning_rate()));
    }
  }
  EXPECT_THAT(lines,
              testing::ElementsAre("epoch 1", "40 at 0.25", "epoch 2", "80 at 0.125", "epoch 3"));
}

TEST(Train, NamesTheFirstStepWhoseLossIsNotFinite) {
  const TrainResult run = OnCpu(1, {"model.layers=[flatten, linear: 9, relu, linear: 4]",
                                    "epochs=500", "eval.every_epochs=500", "optimizer.lr=1e30"});
  EXPECT_THAT(run.weights, FailsWith("the loss became NaN at step 2;"));
  EXPECT_EQ(run.progress.steps(), 1);
}

TEST(Train, SaysHowMuchMemoryItLacks) {
  std::string layers = "model.layers=[";
  for (int i = 0; i < 200; ++i) layers += "conv2d: {out_channels: 2047, kernel_size: 1}, relu, ";
  const TrainResult run =
      TrainWith(*ops::reference::NewBackend(),
                {layers + "max_pool2d: 1024, flatten, linear: 4]", "shard_size=1", "batch_size=1",
                 "data.synthetic.shape=[1, 1024, 1024]"});
  EXPECT_THAT(run.weights, FailsWith("the job needs 288."));
}

std::vector<std::string> ScheduledJob(std::vector<std::string> more = {}) {
  more.insert(more.begin(), {"optimizer={kind: adamw, lr: 0.01, clip_norm: 0.5}", "epochs=3",
                             "schedule={kind: step, gamma: 0.5}", "checkpoint.every_steps=1"});
  return AwkwardJob(more);
}

Origin From(const std::string& checkpoint) {
  return {Origin::Kind::kSubmittedCheckpoint, checkpoint};
}

// Steps 3 and 6 end an epoch, and the others are in the middle of one.
TEST(Resume, FromAnyStepGivesTheUndisturbedBits) {
  const TrainResult whole = OnCpu(1, ScheduledJob());
  ASSERT_EQ(whole.checkpoints.size(), 9);
  for (const auto& [steps, file] : whole.checkpoints) {
    SCOPED_TRACE(steps);
    ExpectSameResult(TrainWith(*ops::cpu::NewBackend(2), ScheduledJob(), From(file)), whole);
  }
}

TEST(Resume, WithMoreEpochsEqualsALongerRunAndRecordsTheChange) {
  const std::string file = OnCpu(1, ScheduledJob({"epochs=1"})).checkpoints.at(3);
  const auto backend = ops::cpu::NewBackend(1);
  TestWorker worker(*backend, ScheduledJob(), From(file));
  ExpectSameResult(worker.Run(), OnCpu(1, ScheduledJob()));
  EXPECT_THAT(worker.provenance().changes(), testing::ElementsAre("epochs: from 1 to 3 at step 3"));
  EXPECT_EQ(worker.provenance().resumed_from_step(), 3);
  EXPECT_EQ(worker.provenance().guarantee_lost(), "");
  EXPECT_THAT(TrainWith(*backend, ScheduledJob({"max_steps=2"}), From(file)).weights,
              FailsWith("max_steps: ends the job after 2 steps, but the checkpoint has had 3"));
}

TEST(Resume, OnAnotherKindOfDeviceSaysThatTheGuaranteeIsLost) {
  const std::string file = OnCpu(1, ScheduledJob()).checkpoints.at(8);
  const auto backend = ops::reference::NewBackend();
  const TestWorker worker(*backend, ScheduledJob(), From(file));
  EXPECT_THAT(worker.provenance().guarantee_lost(), testing::HasSubstr("device changed at step 8"));
}

TEST(Resume, NoticesAnyChangedByteThatMatters) {
  const std::string file = OnCpu(1, {"optimizer=adam"}).checkpoints.at(1);
  const v1::Manifest whole = Must(VerifiedManifest(file));
  int refused = 0;
  for (size_t at = 0; at < file.size(); ++at) {
    std::string damaged = file;
    damaged[at] ^= 1;
    refused += static_cast<int>(!VerifiedManifest(damaged).ok());
    EXPECT_FALSE(VerifiedManifest(file.substr(0, at)).ok());
  }
  EXPECT_EQ(refused, file.size());
  EXPECT_EQ(whole.progress().steps(), 1);
}

TEST(StartEpoch, ContinuesTheOrderAndTheScheduleFromBareWeights) {
  const auto plain = [](const std::string& more) {
    return ScheduledJob({"optimizer={kind: sgd, lr: 0.1}", more});
  };
  const TrainResult first = OnCpu(1, plain("epochs=1"));
  for (const std::string& file : {Must(first.weights), first.checkpoints.at(3)}) {
    ExpectSameResult(
        TrainWith(*ops::cpu::NewBackend(1), plain("start_epoch=1"), {Origin::Kind::kWeights, file}),
        OnCpu(1, plain("epochs=3")));
  }
}

TEST(EarlyStopping, EndsAfterThePatienceAndAgainOnResume) {
  const std::vector<std::string> job = {"optimizer.lr=0", "epochs=50", "eval.every_epochs=2",
                                        "early_stopping=3", "checkpoint.every_steps=1"};
  const TrainResult run = OnCpu(1, job);
  EXPECT_EQ(run.progress.steps(), 2 + 3 * 2);
  EXPECT_TRUE(run.progress.stopped_early());
  for (const int64_t steps : {3, 8}) {
    const TrainResult resumed =
        TrainWith(*ops::cpu::NewBackend(1), job, From(run.checkpoints.at(steps)));
    EXPECT_EQ(resumed.progress.steps(), 8);
    EXPECT_TRUE(resumed.progress.stopped_early());
  }
  EXPECT_FALSE(OnCpu(1, {"epochs=9", "early_stopping={patience: 1, monitor: loss}"})
                   .progress.stopped_early());
}

TEST(PackedWeights, AreSharedByAllShardsAndChangeNoBit) {
  const std::vector<std::string> job = AwkwardJob({"precision=bf16"});
  const auto backend = ops::cpu::NewBackend(2);
  const train::Setup setup = SetupFor(job);
  const Lanes lanes = Must(Lanes::Create(setup, *backend, {}));
  EXPECT_GT(lanes.packed_bytes(), 0);
  // Its casts are of the images, and of the logits on their way to the loss and back.
  const graph::Graph graph = Must(lanes.GraphOf(model::Mode::kTrain, {26}, 0));
  EXPECT_EQ(std::ranges::count(graph.nodes(), "cast", [](auto& node) { return node.op.name(); }),
            3);

  // A step at a rate of 0 leaves the weights as they were, for the loss to show the products.
  const auto still = AwkwardJob({"precision=bf16", "optimizer.lr=0"});
  ForwardingBackend casting(ops::cpu::NewBackend(1));
  ExpectSameResult(TrainWith(casting, still), TrainWith(*backend, still));
}

TEST(Memory, IsMadeToSufficeByRecomputingWhichChangesNoBit) {
  std::string layers = "model.layers=[";
  for (int i = 0; i < 24; ++i)
    layers +=
        "residual: {layers: [conv2d: {out_channels: 8, kernel_size: 1}, batch_norm, relu, dropout: "
        "0.1]}, ";
  for (const char* order : {"sync.order=tree", "sync.order=chain"}) {
    const std::vector<std::string> job = {
        layers + "max_pool2d: 32, flatten, linear: 4]", order,
        "data.synthetic={shape: [8, 32, 32], classes: 4, samples: 32}", "batch_size=32",
        "shard_size=16"};
    const auto backend = ops::cpu::NewBackend(1);
    const TrainResult roomy = TrainWith(*backend, job);
    const train::Setup setup = SetupFor(job);
    const int64_t least = Must(WorkerBytes(setup, {}));
    EXPECT_LT(least, roomy.progress.planned_bytes() - (16 << 20));
    double share = 0;
    for (const int64_t bytes : {roomy.progress.planned_bytes() - (1 << 20), least}) {
      TestWorker worker(*backend, job, {}, bytes);
      const TrainResult run = worker.Run();
      ExpectSameResult(run, roomy);
      // The scheduler's figure leaves out the odd shapes of shard.
      EXPECT_LE(run.progress.planned_bytes(), bytes + (64 << 10));
      EXPECT_GT(worker.training().state().lanes().recomputed_share(), share);
      share = worker.training().state().lanes().recomputed_share();
    }
    EXPECT_THAT(TestWorker(*backend, job, {}, least - (3 << 20)).Run().weights,
                FailsWith("a shard_size of "));
  }
}

TEST(Checkpoint, RefusesAnOldManifestThatIsNestedTooDeeply) {
  const std::string manifest = absl::StrCat(R"({"progress": {}, "x": )", std::string(500'000, '['),
                                            std::string(500'000, ']'), "}");
  std::string file;
  Must(model::WriteSafetensors({}, {{kVersionKey, "4"}, {kManifestKey, manifest}},
                               model::AppendingTo(file)));
  EXPECT_THAT(PeekManifest(file).status(), FailsWith("has a manifest that cannot be read"));
}

TEST(StepExecutor, AllocatesNothingInAStep) {
  const train::Setup setup = SetupFor(AwkwardJob());
  const auto backend = ops::cpu::NewBackend(1);
  Lanes lanes = Must(Lanes::Create(setup, *backend, {}));
  const auto optimizer =
      Must(ops::Optimizer::Create(*backend, {{}, setup.program.segments()}, lanes.state()));
  StepExecutor executor(setup, lanes, optimizer);
  ASSERT_OK(executor.AssignRank({}, nullptr));
  executor.Expect({0, 6});
  const int64_t before = allocations;
  bool all_ok = true;
  for (int64_t step = 0; step < 6; ++step) all_ok &= executor.Step(step).ok();
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(all_ok);
}

}  // namespace
}  // namespace lockstep::train
