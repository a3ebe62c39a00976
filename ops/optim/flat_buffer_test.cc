#include "ops/optim/flat_buffer.h"

#include "base/testing.h"
#include "ops/core/formats.h"
#include "ops/reference/backend.h"

namespace lockstep::ops {
namespace {

// Otherwise handing the state to another worker would change it.
TEST(FlatBuffer, StoresWhatItGaveBackWithoutFurtherLoss) {
  const auto backend = reference::NewBackend();
  for (const DType dtype : {DType::kScaledF16, DType::kScaledE4M3}) {
    const FlatLayout layout = {64'131, {128, 64'128}, dtype};
    const auto buffer = Must(backend->Allocate(layout.bytes()));
    const FlatBuffer flat = {buffer->address(), layout};
    std::vector<float> given = RandomFloats(layout.size, 1);
    for (size_t i = 0; i < given.size(); ++i) given[i] = std::ldexp(given[i], -int(i % 29));
    std::vector<float> once(layout.size);
    std::vector<float> twice(layout.size);
    ASSERT_OK(flat.Write(*backend, 0, given));
    ASSERT_OK(flat.Read(*backend, 0, once));
    ASSERT_OK(flat.Write(*backend, 0, std::span(once).first(640)));
    ASSERT_OK(flat.Write(*backend, 640, std::span(once).subspan(640)));
    ASSERT_OK(flat.Read(*backend, 0, twice));
    EXPECT_EQ(once, twice);
    EXPECT_NE(once[128], given[128]);
    EXPECT_EQ(once[127], given[127]);
    EXPECT_EQ(once.back(), given.back());
    EXPECT_THAT(once, testing::Pointwise(testing::FloatNear(1.0F / 16), given));
  }
}

TEST(FlatLayout, TakesAByteForEachPackedValueAndFourForEachBlock) {
  const FlatLayout layout = {64 + 4096 + 3, {64, 64 + 4096}, DType::kScaledE4M3};
  EXPECT_EQ(layout.OffsetOf(128), 256 + 68);
  EXPECT_EQ(layout.bytes(), 256 + 64 * 68 + 12);
}

}  // namespace
}  // namespace lockstep::ops
