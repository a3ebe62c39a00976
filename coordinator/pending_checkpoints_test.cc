#include "coordinator/pending_checkpoints.h"

#include "base/testing.h"

namespace lockstep::coordinator {
namespace {

class Parts : public testing::Test {
 protected:
  // Of two workers. An empty name says that the part could not be stored.
  std::optional<v1::Checkpoint> Send(int rank, int64_t steps, const std::string& name,
                                     int64_t generation = 1) {
    v1::Checkpoint part;
    part.set_steps(steps);
    part.set_sha256(absl::StrCat(steps, " of ", generation));
    for (int i = 0; i < 2; ++i) part.add_parts(i == rank ? name : "");
    v1::TaskReport report;
    report.set_generation(generation);
    report.set_ticket(10 + rank);
    return pending_.Add(part, report);
  }

  v1::JobRecord record_;
  std::vector<std::string> discarded_;
  PendingCheckpoints pending_{record_, discarded_};
};

TEST_F(Parts, MakeACheckpointOnceAndOnlyWhenAllHaveCome) {
  EXPECT_FALSE(Send(1, 5, "b"));
  EXPECT_FALSE(Send(1, 5, "b"));
  EXPECT_TRUE(pending_.AwaitsPartOf(1));
  EXPECT_THAT(Send(0, 5, "a").value_or(v1::Checkpoint()).parts(), testing::ElementsAre("a", "b"));
  EXPECT_FALSE(Send(0, 5, "a"));
  EXPECT_FALSE(pending_.AwaitsPartOf(1));
  pending_.Clear();
  EXPECT_THAT(discarded_, testing::IsEmpty());
}

TEST_F(Parts, AreDiscardedIfOneFailsOrALaterCheckpointIsWhole) {
  EXPECT_FALSE(Send(0, 5, "a"));
  EXPECT_FALSE(Send(1, 5, ""));
  EXPECT_FALSE(pending_.AwaitsPartOf(1));
  EXPECT_FALSE(Send(0, 6, "c"));
  EXPECT_FALSE(Send(0, 7, "d"));
  EXPECT_TRUE(Send(1, 7, "e"));
  EXPECT_THAT(discarded_, testing::ElementsAre("a", "c"));
  EXPECT_FALSE(pending_.AwaitsPartOf(1));
}

TEST_F(Parts, OfALaterGenerationOutlastAnEarlierOneOfTheSameStep) {
  EXPECT_FALSE(Send(0, 5, "a", 1));
  EXPECT_FALSE(Send(0, 5, "c", 2));
  EXPECT_TRUE(Send(1, 5, "b", 1));
  EXPECT_TRUE(pending_.AwaitsPartOf(2));
  EXPECT_TRUE(Send(1, 5, "d", 2));
}

}  // namespace
}  // namespace lockstep::coordinator
