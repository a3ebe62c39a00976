#include "worker/reporter.h"

#include <array>

#include "base/testing.h"
#include "worker/frames.h"

namespace lockstep::worker {
namespace {

TEST(Reporter, ASuccessCarriesTheFinalMetrics) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Descriptor from(ends[0]);
  const Descriptor to(ends[1]);
  const TemporaryFolder folder = NewFolder();
  Reporter reporter(to, folder.path());
  std::string received;
  v1::TaskReport report;

  v1::Progress progress;
  progress.mutable_eval()->set_loss(0.5);
  reporter.OnProgress(progress);
  while (!report.has_progress()) ASSERT_TRUE(ReadFrame(from, received, report));
  reporter.SendOutcome(v1::OUTCOME_SUCCEEDED);
  while (report.outcome() != v1::OUTCOME_SUCCEEDED) ASSERT_TRUE(ReadFrame(from, received, report));
  EXPECT_EQ(report.progress().eval().loss(), 0.5);
}

}  // namespace
}  // namespace lockstep::worker
