#include <cmath>

#include "base/file.h"
#include "ops/conformance/suite.h"
#include "ops/core/formats.h"
#include "ops/cpu/backend.h"
#include "ops/cpu/runtime/instruction_set.h"
#include "ops/defs/linear.h"

namespace lockstep::ops::cpu {
namespace {

using Opened = absl::StatusOr<std::unique_ptr<Backend>>;

Opened Open(const std::string& name, int threads) {
  RETURN_IF_ERROR(LimitInstructionSet(name == "neon" ? "" : name));
  if (InstructionSet() != name) return absl::UnavailableError("this CPU has no " + name);
  return NewBackend(threads);
}

Subject On(const std::string& name) {
  return {name, [name](int threads) { return Open(name, threads); }};
}

Opened OpenBest(int threads) {
  RETURN_IF_ERROR(LimitInstructionSet(""));
  return NewBackend(threads);
}

// The others are held to the bits of the best.
INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::Values(Subject{"best", OpenBest}, On("sse2")),
                         SubjectName);

class EveryCpu : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    Opened opened = GetParam().create(2);
    if (absl::IsUnavailable(opened.status())) GTEST_SKIP() << opened.status().message();
    backend_ = Must(std::move(opened));
  }

  Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
};

INSTANTIATE_TEST_SUITE_P(Cpu, EveryCpu,
                         testing::Values(On("avx2"), On("avx512"), On("avx512_bf16"), On("neon")),
                         SubjectName);

// docs/contributing.md says what to do when a kernel's bits are meant to change.
TEST_P(EveryCpu, GivesThePinnedBits) {
  EXPECT_EQ(Must(DigestsOf(backend())), Must(ReadFile("ops/cpu/digests.txt", 1 << 20)));
}

// Its sums are left in fp32, so that no rounding hides their order.
TEST_P(EveryCpu, AddsAPairsOddElementFirst) {
  constexpr int64_t kDepth = 1001;
  constexpr int64_t kWidth = 19;
  const auto memory = Must(backend().Allocate(1 << 20));
  std::vector<float> x = RandomTensor({kDepth, kWidth}, 1).values;
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::ldexp(x[i], static_cast<int>(i % 13));
  const Numbers stored = {memory->address().As<void>(), DType::kBf16};
  Narrow(x, stored);
  Widen(stored, x);
  const TensorType factor = {{kDepth, kWidth}, DType::kBf16};
  const auto kernel =
      Must(backend().Compile(LinearWeightGrad{}, {{factor, factor}, {{{kWidth, kWidth}}}}));
  const Address result = memory->address() + (1 << 19);
  const Launch launch = {kernel.get(), {{memory->address(), memory->address()}, {result}}};
  ASSERT_OK(Must(backend().Record({{{launch}}}))->Replay());

  x.resize(x.size() + kWidth);
  for (int64_t i = 0; i < kWidth * kWidth; ++i) {
    float sum = 0;
    for (int64_t k = 0; k <= kDepth; ++k) {
      const float* row = &x[(k ^ 1) * kWidth];
      sum = std::fma(row[i / kWidth], row[i % kWidth], sum);
    }
    ASSERT_EQ(result.As<float>()[i], sum) << i;
  }
}

TEST(Amx, AgreesWithTheReference) {
  ASSERT_OK(LimitInstructionSet(""));
  const Opened amx = NewAmxBackend(1);
  if (absl::IsUnavailable(amx.status())) GTEST_SKIP() << amx.status().message();
  const auto twin = Must(NewAmxBackend(3));
  EXPECT_OK(KernelChecker(**amx, {DType::kBf16, false, twin.get()}).CheckAll());
}

TEST(InstructionSet, RefusesANameThatItDoesNotKnow) {
  EXPECT_THAT(LimitInstructionSet("avx3"), FailsWith("is not one of avx2, avx512 and avx512_bf16"));
  EXPECT_OK(LimitInstructionSet("AVX2"));
  EXPECT_FALSE(HasAmx());
}

}  // namespace
}  // namespace lockstep::ops::cpu
