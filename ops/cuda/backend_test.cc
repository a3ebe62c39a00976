#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/testing.h"
#include "ops/conformance.h"
#include "ops/cuda/loader.h"

namespace lockstep::ops::cuda {
namespace {

Subject With(const std::string& name, Products products) {
  return {name, [=](int branches) {
            return LoadBackend({.parallel_branches = branches, .products = products});
          }};
}

Subject AsShipped() { return With("ByShape", Products::kByShape); }

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance,
                         testing::Values(AsShipped(), With("Libraries", Products::kLibraries)),
                         SubjectName);

// What only this back end can get wrong.
class OnGpu : public Conformance {};

INSTANTIATE_TEST_SUITE_P(Cuda, OnGpu, testing::Values(AsShipped()), SubjectName);

HostTensor Random(const Shape& shape, uint64_t seed) {
  return {{shape}, RandomFloats(Elements(shape), seed)};
}

// The suite's products are too small for the larger tiles, and for many splits.
TEST_P(OnGpu, LargeProducts) {
  struct Case {
    Shape input;
    int64_t channels;
    Window window;
  };
  for (const auto& [input, channels, window] :
       {Case{{33, 25, 26, 28}, 60, {{3, 3}}}, Case{{31, 30, 29, 1}, 21, {{5, 5}}},
        Case{{30, 15, 14, 20}, 20, {{5, 5}}}, Case{{35, 1, 1, 9001}, 130, {}}}) {
    const HostTensor x = Random(input, 1);
    const HostTensor weight =
        Random({channels, window.kernel.height, window.kernel.width, input[3]}, 2);
    const HostTensor dy = Check(Conv2d{window, true}, {x, weight, Random({channels}, 3)}, 64)[0];
    Check(Conv2dInputGrad{window, ImageExtent(x.type)}, {dy, weight}, 64);
    Check(Conv2dWeightGrad{window, true}, {dy, x}, 64);
  }
}

// Processors may disagree on whether a result that rounds up to the least normal number is flushed.
// A moment that decays passes through there.
TEST_P(OnGpu, UpdateAgreesAtTheEdgeOfTheDenormals) {
  constexpr int64_t kNeighbours = 8;
  for (const float momentum : RandomFloats(40, 1, 0.5F, 1)) {
    const UpdateRule rule = {OptimizerKind::kSgd, 0, momentum};
    const HostTensor zeros = {{{kNeighbours}}, std::vector<float>(kNeighbours)};
    HostTensor moments = zeros;
    auto bits = std::bit_cast<int32_t>(std::numeric_limits<float>::min() / momentum) - 4;
    for (float& moment : moments.values) moment = std::bit_cast<float>(bits++);
    const auto words =
        std::bit_cast<std::array<float, kUpdateScalarWords>>(ScalarsFor(rule, 0.1, 0));
    const HostTensor scalars = {{{kUpdateScalarWords}}, {words.begin(), words.end()}};
    Check(Update{rule, {kNeighbours}}, {scalars, zeros}, 0, {zeros, moments});
  }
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
  const Signature huge = Must(SignatureOf(Relu{}, {{{1 << 16, 1 << 16}}}));
  EXPECT_THAT(backend().Compile(Relu{}, huge), FailsWith("too large for the CUDA back end"));
  Check(Relu{}, {Random({5}, 1)}, 0);
}

// With a GPU or without.
TEST(LoadBackend, SaysWhyAGpuIsUnavailable) {
  const absl::Status status = LoadBackend(1000).status();
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  EXPECT_THAT(status, FailsWith("NVIDIA driver"));
}

}  // namespace
}  // namespace lockstep::ops::cuda
