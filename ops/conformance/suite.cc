#include "ops/conformance/suite.h"

#include "ops/defs/elementwise.h"

namespace lockstep::ops {

void Conformance::SetUp() {
  absl::StatusOr<std::unique_ptr<Backend>> first = GetParam().create(1);
  if (absl::IsUnavailable(first.status())) GTEST_SKIP() << first.status().message();
  one_thread_ = Must(std::move(first));
  three_threads_ = Must(GetParam().create(3));
}

namespace {

TEST_P(Conformance, Fp32) { EXPECT_OK(ExaminerFor(DType::kF32).CheckAll()); }
TEST_P(Conformance, Tf32) { EXPECT_OK(ExaminerFor(DType::kTf32).CheckAll()); }
TEST_P(Conformance, Bf16AndFp8) { EXPECT_OK(ExaminerFor(DType::kBf16).CheckAll()); }
TEST_P(Conformance, Fp16) { EXPECT_OK(ExaminerFor(DType::kF16).CheckAll()); }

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
