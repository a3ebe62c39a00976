#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <absl/status/status.h>

#include "cli/commands/doctor.h"
#include "cli/output/report.h"
#include "lockstep/v1/coordinator.pb.h"

// All that the commands print as JSON.

namespace lockstep::cli {

// summary.json. Every field is there from submission on.
std::string SummaryJson(const v1::Job& job);
// The summary, and more.
std::string EvaluationJson(const v1::Job& job, const ClassReport& report);
// A record for each.
std::string TextsJsonLines(const std::vector<std::string>& texts);
std::string GenerationJson(const std::string& text, const std::vector<int32_t>& tokens,
                           bool stopped);
std::string ModelJson(const ModelListing& model);
std::string ModelsJson(const std::vector<ZooListing>& models);
std::string JobsJson(const std::vector<v1::Job>& jobs);
std::string NodesJson(const std::vector<v1::NodeStatus>& nodes);
std::string FindingsJson(const std::vector<Finding>& machine,
                         const std::vector<PairFinding>& pairs);

std::string EventsJson(const std::vector<v1::JobEvent>& events);
// `trace` is where the trace is, or "".
std::string ProfileJson(const v1::Profile& profile, const std::string& trace);
std::string VerifyJson(const VerifyReport& report);
std::string ReplayJson(const ReplayReport& report);
std::string TrialsJson(const v1::Sweep& sweep, const std::vector<TrialResult>& trials);
std::string SweepJson(const v1::Sweep& sweep);
std::string SweepsJson(const std::vector<v1::Sweep>& sweeps);
// Each of the settings is a key, and then each job's value or "".
std::string ComparisonJson(const std::vector<v1::Job>& jobs,
                           const std::vector<std::vector<std::string>>& settings);
// An object for each row but the first, which has the keys.
std::string RowsJson(const std::vector<std::vector<std::string>>& rows);

// An object with that field alone. Text that is no object stays as it is.
std::string OnlyField(const std::string& object, const std::string& name);

// These three take one line.
std::string ErrorJson(std::string_view message, absl::StatusCode code);
std::string FieldJson(const std::string& name, std::string_view text);
std::string AddressesJson(const std::string& grpc, const std::string& http,
                          const std::string& page);

// The gRPC address in what AddressesJson gave, or "".
std::string GrpcAddressIn(std::string_view json);

}  // namespace lockstep::cli
