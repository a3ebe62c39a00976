#include <algorithm>
#include <bit>
#include <limits>
#include <thread>

#include "ops/core/shard_info.h"
#include "ops/cuda/test_subject.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/indexing.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"
#include "ops/optim/update.h"

namespace lockstep::ops::cuda {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Cuda, Conformance,
    testing::Values(CudaSubject("Gpu", false),
                    CudaSubject("GpuLibraries", false, 0, Products::kLibraries),
                    CudaSubject("Emulator", true),
                    CudaSubject("OldEmulatorLibraries", true, kOldEmulator, Products::kLibraries)),
    SubjectName);

// What only this back end can get wrong.
class OnGpu : public Conformance {};

INSTANTIATE_TEST_SUITE_P(Cuda, OnGpu,
                         testing::Values(CudaSubject("Gpu", false), CudaSubject("Emulator", true)),
                         SubjectName);

// The suite's products are too small for the larger tiles, and for many splits.
TEST_P(OnGpu, LargeProducts) {
  struct Case {
    Shape input;
    int64_t channels;
    Window window;
  };
  KernelChecker checker(backend(), {.brief_repeats = GetParam().is_emulated});
  for (const auto& [input, channels, window] :
       {Case{{33, 25, 26, 28}, 60, {{3, 3}}}, Case{{31, 30, 29, 1}, 21, {{5, 5}}},
        Case{{30, 15, 14, 20}, 20, {{5, 5}}}, Case{{35, 1, 1, 9001}, 130, {}}}) {
    const HostTensor x = checker.Random(input, 1);
    const HostTensor weight =
        checker.Random({channels, window.kernel.height, window.kernel.width, input[3]}, 2);
    const HostTensor dy =
        checker.Check(Conv2d{window, true}, {x, weight, checker.Random({channels}, 3)}, 64)[0];
    checker.Check(Conv2dInputGrad{window, ImageExtent(x.type)}, {dy, weight}, 64);
    checker.Check(Conv2dWeightGrad{window, true}, {dy, x}, 64);
  }
  EXPECT_OK(checker.status());
}

// What the suite has only in sizes and types that reach the plainer kernels.
TEST_P(OnGpu, WideRowsAndFusedResiduals) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    KernelChecker checker = ExaminerFor(dtype);
    const Shape shape = {5, 23, 21, 136};
    const ShardInfo shard = {.batch_samples = 5, .accompanied_samples = 5};
    HostTensors inputs = {checker.Random(shape, 1, 3, 5), RandomTensor({136}, 2),
                          RandomTensor({136}, 3),         RandomTensor({136}, 4),
                          RandomTensor({136}, 5, 1, 2),   FromStruct(shard, DType::kI32)};
    const BatchNorm norm = {.activation = {Function::Kind::kSilu}};
    const HostTensor saved = checker.Check(norm, inputs, 256)[1];
    checker.Check(BatchNormGrad{norm.activation},
                  {checker.Random(shape, 6), inputs[0], inputs[1], saved, inputs[2]}, 256);
    inputs.push_back(checker.Random(shape, 7));
    checker.Check(BatchNorm{.activation = {Function::Kind::kRelu}}, inputs, 256);
    EXPECT_OK(checker.status());
  }
}

// Weights as the state and LoRA's base have them, and their gradients in fp32.
TEST_P(OnGpu, WeightsOfAnotherType) {
  using enum DType;
  KernelChecker checker = ExaminerFor(kBf16);
  const HostTensor labels = {{{21}, kI32}, std::vector(21, std::bit_cast<float>(37))};
  for (const auto& [activations, stored] :
       {std::pair{kBf16, kF32}, {kF32, kBf16}, {kF32, kScaledNf4}, {kF32, kScaledI8}}) {
    const HostTensor x = As(activations, RandomTensor({21, 24}, 1));
    const HostTensor weight = As(stored, RandomTensor({43, 24}, 2));
    const double roundings = activations == kF32 ? 64 : 0x1p16;
    checker.Check(LinearInputGrad{}, {checker.Check(Linear{}, {x, weight}, roundings)[0], weight},
                  roundings);
    checker.Check(LinearCrossEntropy{1}, {x, weight, labels, RandomTensor({1}, 3)}, 2 * roundings);
    checker.Check(Gather{},
                  {As(stored, RandomTensor({1, 43, 7}, 4)), {{{1, 21, 1}, kI32}, labels.values}},
                  0);
  }
  EXPECT_OK(checker.status());
}

// Processors may disagree on whether a result that rounds up to the least normal number is flushed.
// A moment that decays passes through there.
TEST_P(OnGpu, UpdateAgreesAtTheEdgeOfTheDenormals) {
  constexpr int64_t kNeighbours = 8;
  KernelChecker checker = ExaminerFor(DType::kF32);
  for (const float momentum : RandomFloats(40, 1, 0.5F, 1)) {
    const UpdateRule rule = {OptimizerKind::kSgd, 0, momentum};
    const HostTensor zeros = {{{kNeighbours}}, std::vector<float>(kNeighbours)};
    HostTensor moments = zeros;
    auto bits = std::bit_cast<int32_t>(std::numeric_limits<float>::min() / momentum) - 4;
    for (float& moment : moments.values) moment = std::bit_cast<float>(bits++);
    const HostTensor scalars = FromStruct(ScalarsFor(rule, 0.1, 0), DType::kF32);
    checker.Check(Update{rule, {kNeighbours}}, {scalars, zeros}, 0, {zeros, moments});
  }
  EXPECT_OK(checker.status());
}

TEST_P(OnGpu, MovesMoreThanItsRingHoldsToOddAddresses) {
  std::vector<uint32_t> sent(20'000'003);
  std::ranges::generate(sent, [next = 0U]() mutable { return next += 0x9E3779B9; });
  const int64_t bytes = std::ssize(sent) * 4;
  const auto buffer = Must(backend().Allocate(2 * bytes + 16));
  ASSERT_OK(backend().Upload(BytesOf(sent), buffer->address() + 4));
  ASSERT_OK(backend().Copy(buffer->address() + 4, buffer->address() + bytes + 7, bytes));
  std::vector<uint32_t> received(sent.size());
  ASSERT_OK(backend().Download(buffer->address() + bytes + 7, WritableBytesOf(received)));
  EXPECT_TRUE(received == sent);
}

TEST_P(OnGpu, SaysWhatItCannotHold) {
  EXPECT_THAT(backend().Allocate(int64_t{1} << 42), FailsWith("allocating 4.0 TiB: out of memory"));
  const Signature huge = Must(Op(Relu{}).SignatureFor({{{1 << 16, 1 << 16}}}));
  EXPECT_THAT(backend().Compile(Relu{}, huge), FailsWith("too large for the CUDA back end"));
  EXPECT_OK(KernelChecker(backend(), {.brief = true}).CheckAll());
}

// Every operation, with as many ranks as there are GPUs, up to three. The last rank then stays
// away, which must not hang the others.
class OverNccl : public testing::TestWithParam<bool> {
 protected:
  static void TakePart(Backend& backend, const Membership& me, std::stop_source stop) {
    const auto buffer = Must(backend.Allocate(2 * me.size * 4));
    const auto group = Must(backend.JoinGroup(me));
    const std::span<float> all(buffer->address().As<float>(), me.size);
    std::vector<Range> parts(me.size);
    for (int rank = 0; rank < me.size; ++rank) parts[rank] = {rank, rank + 1};
    std::vector<float> values(me.size, static_cast<float>(me.rank + 1));
    ASSERT_OK(backend.Upload(BytesOf(values), buffer->address()));
    std::vector<Range> theirs = parts;
    std::vector<Range> mine(me.size, parts[me.rank]);
    mine[me.rank] = theirs[me.rank] = {};
    ASSERT_OK(group->StartAllToAll(all.data(), mine, all.data(), theirs));
    ASSERT_OK(group->StartSum(all));
    ASSERT_OK(group->StartBroadcast(all, 0));
    ASSERT_OK(group->StartAllToAll(all.data(), parts, all.data() + me.size, parts));
    ASSERT_OK(group->Wait());
    ASSERT_OK(backend.Download(buffer->address() + me.size * 4, WritableBytesOf(values)));
    EXPECT_THAT(values, testing::Each(me.size * (me.rank + 1)));
    if (me.rank == me.size - 1) return;

    absl::Status status;
    std::jthread giver_up([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
      stop.request_stop();
    });
    status = group->StartSum(all);
    status.Update(group->Wait());
    EXPECT_TRUE(absl::IsAborted(status)) << status;
    EXPECT_OK(backend.Finish());
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, OverNccl, testing::Bool(),
                         [](const testing::TestParamInfo<bool>& emulator) {
                           return emulator.param ? "Emulator" : "Gpu";
                         });

TEST_P(OverNccl, ExchangesAndIsAbortedAndStartsAgain) {
  std::vector<std::unique_ptr<Backend>> gpus;
  for (int index = 0; index < 3; ++index) {
    BackendOrError gpu = LoadForTest(GetParam(), {index});
    if (!gpu.ok() && index == 0) GTEST_SKIP() << gpu.status().message();
    if (gpu.ok()) gpus.push_back(*std::move(gpu));
  }
  const int size = static_cast<int>(gpus.size());
  for (int generation = 0; generation < 2; ++generation) {
    const std::string unique_id = Must(gpus[0]->NewUniqueId());
    std::vector<std::jthread> ranks;
    for (int rank = 0; rank < size; ++rank) {
      const std::stop_source stop;
      ranks.emplace_back(
          TakePart, std::ref(*gpus[rank]),
          Membership{unique_id, rank, size, std::chrono::minutes(1), stop.get_token()}, stop);
    }
  }
}

// With a GPU or without.
TEST(LoadBackend, SaysWhyAGpuIsUnavailable) {
  const absl::Status status = LoadBackend({1000}).status();
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  EXPECT_THAT(status, FailsWith("NVIDIA driver"));
}

}  // namespace
}  // namespace lockstep::ops::cuda
