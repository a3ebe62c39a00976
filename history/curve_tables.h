#pragma once

#include <span>

#include "history/database.h"
#include "lockstep/v1/coordinator.pb.h"

// A curve is stored in blocks of steps, each with a summary of one point. So a row is small enough
// to rewrite every second, and a chart of a very long job reads only summaries.

namespace lockstep::history {

absl::Status AddCurve(const Database& database, int64_t job, const v1::Curve& curve);
// Those that the events tell of.
absl::Status AddEvaluations(const Database& database, int64_t job,
                            std::span<const v1::JobEvent> events);

absl::StatusOr<v1::GetCurvesResponse> ReadCurves(const Database& database, int64_t job,
                                                 const v1::GetCurvesRequest& request);

// Drops the points and evaluations beyond this step.
absl::Status CutCurves(const Database& database, int64_t job, int64_t step);

}  // namespace lockstep::history
