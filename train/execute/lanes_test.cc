#include "train/execute/lanes.h"

#include <ranges>

#include "ops/reference/backend.h"
#include "train/testing.h"

namespace lockstep::train {
namespace {

class SmallDevice final : public ForwardingBackend {
 public:
  explicit SmallDevice(int64_t bytes)
      : ForwardingBackend(ops::reference::NewBackend()), bytes_(bytes) {}

  int64_t available_bytes() const override { return bytes_; }

 private:
  const int64_t bytes_;
};

double LeastBytesForEachWeight(const std::string& precision, const std::string& optimizer) {
  const Setup setup = SetupFor({"model.layers=[flatten, linear: 4096, linear: 4]",
                                "precision=" + precision, "optimizer={" + optimizer + "}"});
  const int least = *std::ranges::partition_point(std::views::iota(0, 1 << 28), [&](int bytes) {
    SmallDevice device(bytes);
    return absl::IsResourceExhausted(Lanes::Create(setup, device, {}).status());
  });
  return least / static_cast<double>(setup.program.parameter_count());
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
