#include "base/s3_url.h"

#include "base/testing.h"

namespace lockstep {
namespace {

TEST(S3UrlTest, HoldsOnlyWholeParts) {
  const S3Url root = Must(S3Url::Parse("s3://data/public/"));
  EXPECT_EQ(root.ToString(), "s3://data/public");
  EXPECT_TRUE(root.Holds(root));
  EXPECT_TRUE(root.Holds(root.Child("a/b")));
  EXPECT_TRUE(root.Parent().Holds(root));
  EXPECT_FALSE(root.Holds(root.Parent()));
  EXPECT_FALSE(root.Holds({"data", "public-not"}));
  EXPECT_FALSE(root.Holds({"other", "public"}));
}

TEST(S3UrlTest, RefusesWhatCouldLeadElsewhere) {
  EXPECT_THAT(S3Url::Parse("s3://data/public/../private"), FailsWith("no part"));
  EXPECT_THAT(S3Url::Parse("s3://data//x"), FailsWith("no part"));
  EXPECT_THAT(S3Url::Parse("s3://"), FailsWith("expected a bucket"));
  EXPECT_THAT(S3Url::Parse("s3://a?b/c"), FailsWith("expected a bucket"));
  EXPECT_THAT(S3Url::Parse("s3://id:se/cret@data/x"), FailsWith("takes no credentials"));
}

}  // namespace
}  // namespace lockstep
