// How microbatches reach a GPU: from the loader's threads, ahead of their step, and as bytes.

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <list>
#include <mutex>
#include <random>

#include "data/formats/png_writer.h"
#include "ops/cuda/testing.h"
#include "sync/allreduce.h"
#include "sync/testing.h"
#include "sync/ucc.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

// What a GPU has been sent.
class BusCounter {
 public:
  void AddStaged(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    ++staged_;
    staged_bytes += bytes;
    changed_.notify_all();
  }
  bool AwaitStaged(int64_t microbatches) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::chrono::seconds(30),
                             [&] { return staged_ >= microbatches; });
  }

  std::atomic<int64_t> staged_bytes = 0;
  std::atomic<int64_t> ring_bytes = 0;
  // Through the back end's queue.
  std::atomic<int64_t> uploaded_bytes = 0;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t staged_ = 0;
};

class CountingRing : public ops::StagingRing {
 public:
  CountingRing(std::unique_ptr<StagingRing> inner, BusCounter& bus)
      : inner_(std::move(inner)), bus_(bus) {}

  absl::StatusOr<Sender*> AddSender() override {
    return &senders_.emplace_back(*Must(inner_->AddSender()), bus_);
  }
  absl::Status Deliver(int64_t first, std::span<const Delivery> deliveries) override {
    return inner_->Deliver(first, deliveries);
  }
  absl::Status AwaitDelivery(int64_t number) override { return inner_->AwaitDelivery(number); }

 private:
  struct CountingSender : Sender {
    CountingSender(Sender& inner, BusCounter& bus) : inner(inner), bus(bus) {}

    std::span<float> pinned() override { return inner.pinned(); }
    absl::Status Send(int64_t number, std::span<const std::byte> bytes,
                      const std::stop_token& stop) override {
      RETURN_IF_ERROR(inner.Send(number, bytes, stop));
      bus.AddStaged(std::ssize(bytes));
      return absl::OkStatus();
    }

    Sender& inner;
    BusCounter& bus;
  };

  const std::unique_ptr<StagingRing> inner_;
  BusCounter& bus_;
  std::list<CountingSender> senders_;
};

// Unless it stages, it hides the GPU's uploader, so that microbatches are uploaded as floats.
class CountingGpu : public ops::Backend, public ops::Uploader {
 public:
  CountingGpu(std::unique_ptr<Backend> inner, bool stages)
      : inner_(std::move(inner)), stages_(stages) {}

  Uploader* uploader() override { return stages_ ? this : nullptr; }
  absl::StatusOr<std::unique_ptr<ops::StagingRing>> NewRing(int64_t slots, int64_t bytes) override {
    bus.ring_bytes += slots * bytes;
    return std::make_unique<CountingRing>(Must(inner_->uploader()->NewRing(slots, bytes)), bus);
  }
  absl::Status Upload(std::span<const std::byte> from, ops::Address to) override {
    bus.uploaded_bytes += std::ssize(from);
    return inner_->Upload(from, to);
  }

  std::string fingerprint() const override { return inner_->fingerprint(); }
  int parallel_branches() const override { return inner_->parallel_branches(); }
  bool is_gpu() const override { return inner_->is_gpu(); }
  bool packs_weights() const override { return inner_->packs_weights(); }
  int64_t available_bytes() const override { return inner_->available_bytes(); }
  absl::StatusOr<std::unique_ptr<ops::Buffer>> Allocate(int64_t bytes) override {
    return inner_->Allocate(bytes);
  }
  absl::StatusOr<std::unique_ptr<ops::Kernel>> Compile(const ops::Op& op,
                                                       const ops::Signature& signature) override {
    return inner_->Compile(op, signature);
  }
  absl::StatusOr<std::unique_ptr<ops::Kernel>> CompileForWeight(
      const ops::Op& op, const ops::Signature& signature) override {
    return inner_->CompileForWeight(op, signature);
  }
  absl::StatusOr<std::unique_ptr<ops::Recording>> Record(ops::Program program) override {
    return inner_->Record(std::move(program));
  }
  absl::Status Copy(ops::Address from, ops::Address to, int64_t bytes) override {
    return inner_->Copy(from, to, bytes);
  }
  absl::Status Download(ops::Address from, std::span<std::byte> to) override {
    return inner_->Download(from, to);
  }
  absl::Status Finish() override { return inner_->Finish(); }
  int64_t identity() const override { return inner_->identity(); }
  absl::StatusOr<std::string> NewUniqueId() override { return inner_->NewUniqueId(); }
  absl::StatusOr<std::unique_ptr<ops::Collectives>> JoinGroup(
      const ops::Membership& member) override {
    return inner_->JoinGroup(member);
  }

  BusCounter bus;

 private:
  const std::unique_ptr<Backend> inner_;
  const bool stages_;
};

TestCrew::Connect ByAllreduce() {
  static std::once_flag once;
  std::call_once(once, [] { sync::ConfigureUcc("lo", ""); });
  return [room = std::make_shared<sync::RendezvousRoom>()](
             int rank, int workers,
             const std::stop_token& stop) -> absl::StatusOr<std::unique_ptr<sync::Exchange>> {
    const sync::RendezvousInfo me = {"", "", rank, workers, std::chrono::seconds(60), stop};
    ASSIGN_OR_RETURN(auto group,
                     sync::NewUccGroup(std::make_unique<sync::LocalRendezvous>(room, me), me));
    return sync::NewAllreduce(std::move(group), sync::SumOrder::kFixed, stop);
  };
}

// Three channels that are normalised differently.
constexpr char kInColour[] =
    "data.transforms=[grayscale: {num_output_channels: 3},"
    " normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}]";
constexpr char kCropAndFlip[] =
    "data.train_transforms=[random_crop: {size: 15, padding: 2}, random_horizontal_flip]";
constexpr char kResize[] = "data.train_transforms=[random_resized_crop: 15]";

class Uploads : public testing::TestWithParam<bool> {
 protected:
  static constexpr int kSamples = 75;
  static constexpr int kSide = 15;

  void SetUp() override {
    const absl::Status status = ops::cuda::LoadForTest(GetParam(), {}).status();
    if (absl::IsUnavailable(status)) GTEST_SKIP() << status.message();
    // NOLINTNEXTLINE(bugprone-random-generator-seed)
    std::minstd_rand random(1);
    for (const auto& [split, count] :
         {std::pair<std::string, char>{"train", kSamples}, {"t10k", 9}}) {
      std::string images = {0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, kSide, 0, 0, 0, kSide};
      std::string labels = {0, 0, 8, 1, 0, 0, 0, count};
      for (int i = 0; i < count * kSide * kSide; ++i) images += static_cast<char>(random() >> 8);
      for (int i = 0; i < count; ++i) labels += static_cast<char>(i % 4);
      Must(WriteFileAtomically(folder_.path() / (split + "-images-idx3-ubyte"), images));
      Must(WriteFileAtomically(folder_.path() / (split + "-labels-idx1-ubyte"), labels));
    }
  }

  static bool HasTwoGpus() { return ops::cuda::LoadForTest(GetParam(), {1}).ok(); }
  static std::unique_ptr<CountingGpu> Gpu(int index = 0, bool stages = true) {
    return std::make_unique<CountingGpu>(Must(ops::cuda::LoadForTest(GetParam(), {index, 3})),
                                         stages);
  }

  // A batch has four shards, of an odd number of values. An epoch ends in a shorter one.
  std::vector<std::string> Job(std::vector<std::string> more) const {
    more.insert(more.begin(), {"data={path: " + folder_.path().string() + ", threads: 3}",
                               "batch_size=28", "shard_size=7", "epochs=1"});
    return more;
  }

 private:
  const TemporaryFolder folder_ = NewFolder();
};

INSTANTIATE_TEST_SUITE_P(Cuda, Uploads, testing::Bool(),
                         [](const testing::TestParamInfo<bool>& emulator) {
                           return emulator.param ? "Emulator" : "Gpu";
                         });

// Stages this many microbatches of seven samples in bursts of three, without waiting in between.
// Each must arrive with the fields that the host makes. Returns their size as floats.
int64_t ExpectTheHostsFields(ops::Backend& gpu, const data::Collator& collator, int64_t count) {
  constexpr int64_t kStride = 32 << 10;
  const auto request = [](int64_t number) {
    return data::ShardRequest{
        {.seed = 1, .step = static_cast<uint32_t>(number), .batch_samples = 7},
        Piece(70, 7, number % 10)};
  };
  const auto requests = [&, next = int64_t{0}]() mutable {
    return next < count ? std::optional(request(next++)) : std::nullopt;
  };
  const auto memory = Must(gpu.Allocate(count * kStride));
  const auto loader = Must(data::Loader::Create(collator, requests, {7, 3, 3}, gpu.uploader()));
  for (int64_t first = 0; first < count; first += 3)
    Must(loader->Deliver(3, memory->address() + first * kStride, kStride));
  std::vector<std::byte> got(count * kStride);
  Must(gpu.Download(memory->address(), got));

  int64_t total = 0;
  std::vector<float> want;
  data::Scratch scratch;
  for (int64_t number = 0; number < count; ++number) {
    total += Must(collator.Fill(request(number), {want, scratch}));
    const ops::MicrobatchLayout layout = {
        collator.schema(), {7, 7, ops::MicrobatchLayout::LengthsIn(ops::BytesOf(want))}};
    const auto same = [&](int64_t offset, int64_t bytes) {
      return std::memcmp(&got[number * kStride + offset], &want[offset / 4], bytes) == 0;
    };
    EXPECT_TRUE(same(0, sizeof(ops::ShardInfo) + sizeof(ops::Lengths))) << number;
    for (size_t field = 0; field < layout.fields.size(); ++field)
      EXPECT_TRUE(same(layout.OffsetOf(field), layout.TypeOf(field).bytes())) << number;
  }
  return total;
}

TEST_P(Uploads, AreBytesWhereverThoseGiveTheSameFloats) {
  for (const auto& [settings, as_bytes] : std::vector<std::pair<std::vector<std::string>, bool>>{
           {{}, true},
           {{"data.transforms=[normalize: {mean: [0.1307], std: [0.3081]}]"}, true},
           {{kInColour, kCropAndFlip, "loss.label_smoothing=0.1"}, true},
           {{kInColour, kResize}, false},
           {{kInColour, "data.mixup=0.4"}, false},
           // Here only a few images have other values.
           {{"data.train_transforms=[random_erasing: {p: 0.2, value: 0.3}]"}, false}}) {
    SCOPED_TRACE(testing::PrintToString(settings));
    const auto gpu = Gpu();
    const int64_t floats = ExpectTheHostsFields(*gpu, *SetupFor(Job(settings)).train_collator, 18);
    if (as_bytes) {
      // A quarter, and the tables and the labels.
      EXPECT_LT(gpu->bus.staged_bytes, floats / 2);
    } else {
      EXPECT_GT(gpu->bus.staged_bytes, floats * 3 / 4);
    }
    EXPECT_EQ(gpu->bus.uploaded_bytes, 0);
  }
}

// Some of its microbatches are longer than it has said, as a feed's may be.
class VaryingCollator : public data::Collator {
 public:
  VaryingCollator()
      : Collator({}, data::Split::kEval, 70, {{"x", ops::DType::kF32, {}, 0}}, {40}) {}

 protected:
  ops::Lengths LengthsOf(const data::ShardRequest& request) const override {
    return {static_cast<int32_t>(1 + request.info.step * 7 % 60)};
  }
  absl::Status Load(const data::ShardRequest& request, const ops::MicrobatchLayout& layout,
                    const Target& target) const override {
    std::ranges::fill(target.memory.subspan(layout.OffsetOf(0) / 4), request.info.step);
    return absl::OkStatus();
  }
};

TEST_P(Uploads, KeepTheirOrderRoundTheRingWhateverTheirSizes) {
  ExpectTheHostsFields(*Gpu(), VaryingCollator(), 300);
}

class RaggedCollator : public VaryingCollator {
  ops::Lengths LengthsOf(const data::ShardRequest& request) const override {
    return {static_cast<int32_t>(1 + request.places.begin)};
  }
};

TEST(Loader, RefusesShardsOfOneBatchWithDifferentLengths) {
  const RaggedCollator collator;
  const auto requests = [next = int64_t{0}]() mutable {
    return next < 2 ? std::optional(data::ShardRequest{{.batch_samples = 14}, Piece(14, 7, next++)})
                    : std::nullopt;
  };
  data::Loader loader(collator, requests, {7});
  EXPECT_OK(loader.Next().status());
  EXPECT_THAT(loader.Next().status(), FailsWith("different lengths"));
}

TEST_P(Uploads, ChangeNoBitOfAJobAndAreInItsPlan) {
  for (const auto& job : {Job({kInColour, kCropAndFlip}), Job({kInColour, kResize}),
                          Job({"sync.order=chain", "loss.label_smoothing=0.1"})}) {
    const auto plain = Gpu(0, /*stages=*/false);
    const auto staging = Gpu();
    const TrainResult want = TrainWith(*plain, job);
    const TrainResult got = TrainWith(*staging, job);
    ExpectSameResult(got, want);
    EXPECT_EQ(got.progress.planned_bytes() - want.progress.planned_bytes(),
              staging->bus.ring_bytes);
    EXPECT_GE(plain->bus.uploaded_bytes - staging->bus.uploaded_bytes,
              4 * kSamples * kSide * kSide);
  }
}

// Segmentation counts a batch's pixels first. Its four shards come in two waves.
TEST_P(Uploads, ComeOnceForBothPasses) {
  const TemporaryFolder pairs = NewFolder();
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  std::minstd_rand random(1);
  for (const auto& [name, channels, levels] : {std::tuple{"images", 3, 256}, {"masks", 1, 3}}) {
    Must(CreateFolders(pairs.path() / name));
    for (int i = 0; i < 4; ++i) {
      std::vector<uint8_t> pixels(size_t{20} * 20 * channels);
      for (uint8_t& pixel : pixels) pixel = (random() >> 8) % levels;
      Must(WriteFileAtomically(pairs.path() / name / absl::StrCat(i, ".png"),
                               Must(data::EncodePng(pixels, {20, 20, channels}))));
    }
  }
  const std::vector<std::string> job = {
      "task=segmentation",
      "model.layers=[conv2d: {out_channels: 3, kernel_size: 1}]",
      "data={path: " + pairs.path().string() + ", holdout: 0, transforms: [identity]}",
      "batch_size=4",
      "shard_size=1",
      "epochs=1"};
  const auto plain = Gpu(0, /*stages=*/false);
  const auto staging = Gpu();
  ExpectSameResult(TrainWith(*staging, job), TrainWith(*plain, job));
  // Each sample is trained on and evaluated. Two passes of each would be twice this.
  constexpr int64_t kOnce = 2 * 4 * (20 * 20 * 4) * int64_t{sizeof(float)};
  EXPECT_LT(staging->bus.staged_bytes, 3 * kOnce / 2);
  EXPECT_LT(plain->bus.uploaded_bytes - staging->bus.uploaded_bytes, 3 * kOnce / 2);
}

TEST_P(Uploads, ChangeNoBitWithTwoWorkersThatAreCutOff) {
  if (!HasTwoGpus()) GTEST_SKIP() << "needs two GPUs";
  for (const char* transforms : {kCropAndFlip, kResize}) {
    const std::vector<std::string> job = Job({kInColour, transforms, "epochs=4"});
    TestCrew crew(job);
    for (const int index : {0, 1}) crew.Add(Gpu(index));
    for (int calls = 9; calls < 13; ++calls) {
      EXPECT_THAT(crew.Run(ByAllreduce(), calls % 2, calls)[calls % 2].weights,
                  FailsWith("cut off"));
    }
    crew.Remove(1);
    crew.Add(Gpu(1));
    const TrainResult want = TrainWith(*Gpu(0, /*stages=*/false), job);
    for (const TrainResult& worker : crew.Run(ByAllreduce())) {
      ExpectSameResult(worker, want);
      EXPECT_EQ(worker.progress.transport(), "nccl");
    }
  }
}

// Holds the trainer where it waits for each step's sum, until the next step's two microbatches are
// on its GPU.
class HoldingExchange : public FailingExchange {
 public:
  HoldingExchange(std::unique_ptr<sync::Exchange> inner, BusCounter& bus, int64_t steps)
      : FailingExchange(std::move(inner), -1), bus_(bus), steps_(steps) {}

  absl::Status Finish() override {
    if (!bus_.AwaitStaged(2 * std::min(++step_ + 1, steps_)))
      return absl::DeadlineExceededError("the next batch was not staged");
    return FailingExchange::Finish();
  }

 private:
  BusCounter& bus_;
  const int64_t steps_;
  int64_t step_ = 0;
};

TEST_P(Uploads, GoOnWhileTheTrainerWaitsForItsPeers) {
  if (!HasTwoGpus()) GTEST_SKIP() << "needs two GPUs";
  // Microbatches of 0.6 MB have the shortest ring, and the job goes round it.
  constexpr int64_t kSteps = 5;
  TestCrew crew({"model.layers=[max_pool2d: 8, flatten, linear: 2]",
                 "data={synthetic: {shape: [3, 232, 232], classes: 2, samples: 20}}",
                 "batch_size=4", "shard_size=1", "epochs=1"});
  std::vector<BusCounter*> buses;
  for (const int index : {0, 1}) {
    auto gpu = Gpu(index);
    buses.push_back(&gpu->bus);
    crew.Add(std::move(gpu));
  }
  const auto connect = [&, inner = ByAllreduce()](int rank, int workers,
                                                  const std::stop_token& stop) {
    return std::make_unique<HoldingExchange>(Must(inner(rank, workers, stop)), *buses[rank],
                                             kSteps);
  };
  for (const TrainResult& worker : crew.Run(connect)) {
    EXPECT_OK(worker.weights.status());
    EXPECT_EQ(worker.progress.steps(), kSteps);
    EXPECT_EQ(worker.progress.transport(), "nccl");
  }
}

}  // namespace
}  // namespace lockstep::train
