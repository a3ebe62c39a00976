#include "ops/conformance/suite.h"

#include "ops/defs/elementwise.h"

namespace lockstep::ops {

void Conformance::SetUp() {
  absl::StatusOr<std::unique_ptr<Backend>> first = GetParam().create(1);
  if (absl::IsUnavailable(first.status())) GTEST_SKIP() << first.status().message();
  one_thread_ = Must(std::move(first));
  three_threads_ = Must(GetParam().create(3));
}

absl::Status Conformance::CheckAllIn(DType dtype) {
  const bool emulated = GetParam().is_emulated;
  // TF32 runs the kernels of fp32, and changes only how products round. Fp16 runs those of bf16,
  // but an old GPU multiplies only fp16 natively, so its products keep all their cases.
  const bool repeats_another_type =
      dtype == DType::kTf32 || (dtype == DType::kF16 && !GetParam().only_products);
  return KernelChecker(*one_thread_, {.dtype = dtype,
                                      .brief = emulated && repeats_another_type,
                                      .twin = three_threads_.get(),
                                      .brief_repeats = emulated,
                                      .only_products = GetParam().only_products ||
                                                       (emulated && dtype == DType::kTf32)})
      .CheckAll();
}

namespace {

TEST_P(Conformance, Fp32) { EXPECT_OK(CheckAllIn(DType::kF32)); }
TEST_P(Conformance, Tf32) { EXPECT_OK(CheckAllIn(DType::kTf32)); }
TEST_P(Conformance, Bf16AndFp8) { EXPECT_OK(CheckAllIn(DType::kBf16)); }
TEST_P(Conformance, Fp16) { EXPECT_OK(CheckAllIn(DType::kF16)); }

TEST_P(Conformance, QueueKeepsItsOrder) {
  const std::unique_ptr<Buffer> buffer = Must(backend().Allocate(3 * kAlignment));
  const Address total = buffer->address();
  const Address term = total + kAlignment;
  const Address history = term + kAlignment;
  const auto add = Must(backend().Compile(Add{}, Must(Op(Add{}).SignatureFor(Types(2, {{1}})))));
  const auto recording = Must(backend().Record({{{Launch{add.get(), {{total, term}, {total}}}}}}));
  std::vector<float> want;
  std::vector<float> value = {0};
  for (int64_t i = 0; i < 64; ++i) {
    value[0] = static_cast<float>(i);
    ASSERT_OK(backend().Upload(BytesOf(value), term));
    ASSERT_OK(recording->Replay());
    ASSERT_OK(backend().Copy(total, history + 4 * i, 4));
    want.push_back(value[0] * (value[0] + 1) / 2);
  }
  std::vector<float> got(64);
  ASSERT_OK(backend().Download(history, WritableBytesOf(got)));
  EXPECT_EQ(got, want);
}

}  // namespace
}  // namespace lockstep::ops
