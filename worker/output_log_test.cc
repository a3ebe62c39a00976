#include "worker/output_log.h"

#include "base/testing.h"

namespace lockstep::worker {
namespace {

using ::testing::ElementsAre;

TEST(OutputLog, JoinsPiecesIntoLines) {
  OutputLog log;
  EXPECT_THAT(log.Add("one\r\ntw"), ElementsAre("one"));
  EXPECT_THAT(log.Add("o\n\nthree"), ElementsAre("two"));
  EXPECT_THAT(log.Finish(), ElementsAre("three"));
}

TEST(OutputLog, BoundsAFloodButKeepsItsEnd) {
  OutputLog log;
  EXPECT_EQ(log.Add(std::string(6'000'000, 'x') + "\nlast words").size(), 5000);
  const std::vector<std::string> rest = log.Finish();
  EXPECT_EQ(rest.size(), 101);
  EXPECT_EQ(rest.front(), "(901 lines left out)");
  EXPECT_EQ(rest.back(), "last words");
}

}  // namespace
}  // namespace lockstep::worker
