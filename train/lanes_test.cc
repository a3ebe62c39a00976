#include "train/lanes.h"

#include <ranges>

#include "ops/host_backend.h"
#include "ops/reference/backend.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

class SmallDevice final : public ops::HostBackend {
 public:
  explicit SmallDevice(int64_t bytes) : bytes_(bytes) {}

  std::string fingerprint() const override { return "small"; }
  int parallel_branches() const override { return 1; }
  int64_t available_bytes() const override { return bytes_; }
  absl::StatusOr<std::unique_ptr<ops::Kernel>> Compile(const ops::Op& op,
                                                       const ops::Signature& signature) override {
    return inner_->Compile(op, signature);
  }
  absl::StatusOr<std::unique_ptr<ops::Recording>> Record(ops::Program program) override {
    return inner_->Record(std::move(program));
  }

 private:
  const int64_t bytes_;
  const std::unique_ptr<ops::Backend> inner_ = ops::reference::NewBackend();
};

double LeastBytesForEachWeight(const std::string& precision, const std::string& optimizer) {
  const Setup setup = SetupFor({"model.layers=[flatten, linear: 4096, linear: 4]",
                                "precision=" + precision, "optimizer={" + optimizer + "}"});
  const int least = *std::ranges::partition_point(std::views::iota(0, 1 << 26), [&](int bytes) {
    SmallDevice device(bytes);
    return absl::IsResourceExhausted(Lanes::Create(setup, device).status());
  });
  return least / static_cast<double>(setup.model.parameter_count());
}

TEST(Lanes, AsksForWhatTheMomentsTakeInEachPrecision) {
  for (const auto& [precision, bytes] : {std::pair{"fp32", 8}, {"fp8_o1", 8}, {"fp8_o2", 3}}) {
    EXPECT_NEAR(LeastBytesForEachWeight(precision, "kind: adam") -
                    LeastBytesForEachWeight(precision, "kind: sgd, momentum: 0"),
                bytes, 0.25);
  }
}

}  // namespace
}  // namespace lockstep::train
