#include "telemetry/diagnosis.h"

#include <array>

#include "base/testing.h"

namespace lockstep::telemetry {
namespace {

// Each worker is its samples, data wait, compute and communication.
Diagnosis Of(std::initializer_list<std::array<double, 4>> workers, double server_update = 0) {
  v1::Profile profile;
  profile.set_server_update_seconds(server_update);
  for (const auto& [samples, data_wait, compute, communication] : workers) {
    v1::StepTimes& times = *profile.add_workers();
    times.set_worker(absl::StrCat("w", profile.workers_size()));
    times.set_samples(samples);
    times.set_data_wait(data_wait);
    times.set_compute(compute);
    times.set_communication(communication);
  }
  return Diagnose(profile);
}

TEST(Diagnosis, NamesTheCauseAndNotTheWaitThatItMakes) {
  EXPECT_EQ(Of({}).bottleneck, "");
  EXPECT_EQ(Of({{8, 1, 9, 0}}).bottleneck, "compute");
  EXPECT_THAT(Of({{8, 0, 4, 6}, {8, 6, 4, 0}}).advice, testing::HasSubstr("input-bound: w2"));
  EXPECT_THAT(Of({{8, 0, 3, 7}, {8, 0, 10, 0}, {8, 0, 3, 7}}).advice,
              testing::HasSubstr("straggler: w2 takes 3.3"));
  EXPECT_EQ(Of({{8, 0, 4, 6}, {8, 0, 4, 6}}).bottleneck, "communication");
  EXPECT_EQ(Of({{8, 0, 4, 6}, {8, 0, 4, 6}}, 5).bottleneck, "update");
}

TEST(Diagnosis, JudgesWorkersByTheirTimeForASample) {
  EXPECT_EQ(Of({{16, 0, 10, 0}, {8, 0, 5, 5}}).bottleneck, "compute");
  EXPECT_EQ(Of({{24, 0, 10, 0}, {8, 0, 10, 0}}).slowest_worker, "w2");
}

}  // namespace
}  // namespace lockstep::telemetry
