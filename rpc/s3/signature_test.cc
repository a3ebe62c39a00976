#include "rpc/s3/signature.h"

#include "base/testing.h"

namespace lockstep::rpc::s3 {
namespace {

// The example "Get Bucket (List Objects)" of S3's API reference, with its made-up keys.
TEST(SignatureTest, IsThatOfTheReference) {
  const Request request = Sign(
      {"GET", {{"max-keys", "2"}, {"prefix", "J"}}}, {.host = "examplebucket.s3.amazonaws.com"}, "",
      "us-east-1", {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"},
      absl::FromCivil(absl::CivilSecond(2013, 5, 24), absl::UTCTimeZone()));
  EXPECT_EQ(request.url, "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J");
  EXPECT_THAT(
      request.headers.back(),
      testing::EndsWith("34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

TEST(SignatureTest, AddressesABucketAsItsStoreExpects) {
  Config config;
  EXPECT_EQ(config.OfBucket("data", "eu-west-1").ToString(),
            "https://data.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(config.OfBucket("my.data", "cn-north-1").ToString(),
            "https://s3.cn-north-1.amazonaws.com.cn/my.data");
  config.s3 = Must(Endpoint::Parse("http://store:9000/"));
  EXPECT_EQ(config.OfBucket("data", "any").ToString(), "http://store:9000/data");
  config.addressing_style = "virtual";
  EXPECT_EQ(config.OfBucket("data", "any").ToString(), "http://data.store:9000");
}

}  // namespace
}  // namespace lockstep::rpc::s3
