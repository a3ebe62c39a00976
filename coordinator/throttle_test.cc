#include "coordinator/throttle.h"

#include "base/testing.h"

namespace lockstep::coordinator {
namespace {

using std::chrono_literals::operator""s;

TEST(Throttle, AllowsEachCallerABurstAndThenTheRate) {
  Throttle throttle(50);
  const auto admitted = [&](const std::string& caller, Duration time) {
    int count = 0;
    for (int i = 0; i < 1000; ++i) count += int{throttle.Admit(caller, Instant(time)).ok()};
    return count;
  };
  EXPECT_EQ(admitted("alice", 100s), 500);
  EXPECT_THAT(throttle.Admit("alice", Instant(100s)), FailsWith("alice is over the limit of 50"));
  EXPECT_EQ(admitted("bob", 100s), 500);
  EXPECT_EQ(admitted("alice", 102s), 100);
  EXPECT_EQ(admitted("alice", 111s), 450);
  EXPECT_EQ(admitted("alice", 1000s), 500);
}

}  // namespace
}  // namespace lockstep::coordinator
