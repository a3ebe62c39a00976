#include "sync/compression.h"

#include <cmath>

#include "job/testing.h"

namespace lockstep::sync {
namespace {

Compressor For(const std::string& setting, int64_t floats) {
  return {job::SmallJob({"sync.compression=" + setting}).sync().compression(), floats};
}

std::vector<float> Through(Compressor& compressor, const std::vector<float>& values,
                           size_t expected_bytes) {
  std::string bytes;
  compressor.Encode(values, 0, bytes);
  EXPECT_EQ(bytes.size(), expected_bytes);
  std::vector<float> decoded(values.size(), 7);
  Must(Decode(compressor.encoding(), bytes, decoded));
  return decoded;
}

TEST(Compression, Fp16RoundsAsTheTypeDoesAtAnyScale) {
  Compressor compressor = For("fp16", 999);
  for (const float scale : {0x1p-60F, 1.F, 0x1p100F}) {
    const std::vector<float> plain = RandomFloats(999, 1, -30000, 30000);
    std::vector<float> scaled = plain;
    for (float& value : scaled) value *= scale;
    const std::vector<float> decoded = Through(compressor, scaled, 4 + 2 * 999);
    for (size_t i = 0; i < plain.size(); ++i) {
      ASSERT_EQ(decoded[i], static_cast<float>(static_cast<_Float16>(plain[i])) * scale);
    }
  }
  EXPECT_THAT(Through(compressor, {0, 0}, 8), testing::Each(0));
}

TEST(Compression, Bf16RoundsToNearestEven) {
  Compressor compressor = For("bf16", 4);
  EXPECT_THAT(Through(compressor, {1 + 0x1p-8F, 1 + 0x3p-8F, -1 - 0x5p-10F, 0x1p100F}, 8),
              testing::ElementsAre(1, 1 + 0x1p-6F, -1 - 0x1p-7F, 0x1p100F));
}

TEST(Compression, TopKSendsTheLargestAndOwesTheRest) {
  Compressor compressor = For("{kind: top_k, fraction: 0.25}", 4);
  EXPECT_THAT(Through(compressor, {1, -5, 3, 2}, 8), testing::ElementsAre(0, -5, 0, 0));
  EXPECT_THAT(Through(compressor, {1, 1, 0, 2}, 8), testing::ElementsAre(0, 0, 0, 4));
  EXPECT_THAT(Through(compressor, {1, 0, 0, 0}, 8), testing::ElementsAre(3, 0, 0, 0));
  EXPECT_THAT(Through(compressor, {0, 0, 0, 0}, 8), testing::ElementsAre(0, 0, 3, 0));
}

TEST(Compression, TopKOwesNothingOfAStepThatOverflowed) {
  Compressor compressor = For("{kind: top_k, fraction: 0.25}", 4);
  EXPECT_THAT(Through(compressor, {INFINITY, INFINITY, -INFINITY, 6e4F}, 8),
              testing::ElementsAre(INFINITY, 0, 0, 0));
  EXPECT_THAT(Through(compressor, {0, 0, 1, 0}, 8), testing::ElementsAre(0, 0, 1, 0));
}

TEST(Compression, HidesNoNan) {
  for (const char* kind : {"fp16", "bf16", "top_k"}) {
    Compressor compressor = For(kind, 3);
    std::string bytes;
    compressor.Encode({{1e30F, NAN, 2}}, 0, bytes);
    std::vector<float> decoded(3);
    ASSERT_OK(Decode(compressor.encoding(), bytes, decoded));
    EXPECT_TRUE(std::isnan(decoded[1])) << kind;
  }
}

TEST(Compression, RefusesBytesThatDoNotFit) {
  std::vector<float> values(2);
  EXPECT_THAT(Decode(v1::ENCODING_FP16, "1234", values), FailsWith("came as 4 bytes"));
  EXPECT_THAT(Decode(v1::ENCODING_SPARSE, "12345678", values), FailsWith("outside its piece"));
}

}  // namespace
}  // namespace lockstep::sync
