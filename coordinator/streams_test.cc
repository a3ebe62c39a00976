#include "coordinator/streams.h"

#include <atomic>
#include <thread>

#include "base/log.h"
#include "base/testing.h"

namespace lockstep::coordinator {
namespace {

// Eight streams move until the first few have ended, of which each waits to be cancelled.
int CancellationsAmongStreams(Duration timeout, int stalling) {
  SetQuiet(true);
  Streams streams(timeout);
  std::atomic<int> cancellations = 0;
  std::atomic<int> open = 8;
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int i = 0; i < 8; ++i) {
    callers.emplace_back([&, i] {
      std::atomic<bool> cancelled = false;
      const auto cancel = [&] {
        ++cancellations;
        cancelled = true;
      };
      EXPECT_OK(streams.Serve(cancel, [&](const Streams::Moved& moved) {
        for (int message = 0; message < 1000; ++message) moved();
        while (i < stalling && !cancelled) std::this_thread::yield();
        return absl::OkStatus();
      }));
      --open;
    });
  }
  while (open > 0) streams.CancelStalled();
  return cancellations;
}

TEST(Streams, CancelsEachStalledCallOnceAndNoOther) {
  EXPECT_EQ(CancellationsAmongStreams(std::chrono::milliseconds(20), 8), 8);
  EXPECT_EQ(CancellationsAmongStreams(std::chrono::hours(1), 0), 0);
}

TEST(Streams, RefusesACallOverTheLimitUntilAnotherEnds) {
  Streams streams(std::chrono::hours(1), /*max_open=*/2);
  const std::function<absl::Status(int)> open = [&](int count) {
    if (count == 0) return absl::OkStatus();
    return streams.Serve([] {}, [&](const Streams::Moved& /*moved*/) { return open(count - 1); });
  };
  EXPECT_TRUE(absl::IsResourceExhausted(open(3)));
  EXPECT_THAT(open(3), FailsWith("its limit of 2 watches and transfers"));
  EXPECT_OK(open(2));
}

}  // namespace
}  // namespace lockstep::coordinator
