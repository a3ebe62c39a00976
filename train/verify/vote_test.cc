#include "train/verify/vote.h"

#include "base/testing.h"

namespace lockstep::train {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::Optional;

TEST(Vote, NeedsMoreThanHalf) {
  EXPECT_EQ(CountVotes({{7, 7, 7}}), std::nullopt);
  EXPECT_THAT(CountVotes({{7, 8, 7}}), Optional(FieldsAre(true, ElementsAre(1))));
  EXPECT_THAT(CountVotes({{9, 8, 7, 7, 7}}), Optional(FieldsAre(true, ElementsAre(0, 1))));
  EXPECT_THAT(CountVotes({{7, 8}}), Optional(FieldsAre(false, ElementsAre(0, 1))));
  EXPECT_THAT(CountVotes({{7, 7, 8, 9}}), Optional(FieldsAre(false, ElementsAre(0, 1, 2, 3))));
}

TEST(Vote, GoesAgainstAWorkerThatContradictsItself) {
  EXPECT_THAT(CountSecondVotes({{7, 8}}, {{7, 7}}), FieldsAre(true, ElementsAre(1)));
  EXPECT_THAT(CountSecondVotes({{7, 8}}, {{9, 8}}), FieldsAre(true, ElementsAre(0)));
  EXPECT_THAT(CountSecondVotes({{7, 8}}, {{7, 8}}), FieldsAre(false, ElementsAre(0, 1)));
  EXPECT_THAT(CountSecondVotes({{7, 8}}, {{8, 7}}), FieldsAre(false, ElementsAre(0, 1)));
}

}  // namespace
}  // namespace lockstep::train
