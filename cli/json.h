#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/doctor.h"
#include "cli/report.h"
#include "lockstep/v1/coordinator.pb.h"

// All that the commands print as JSON.

namespace lockstep::cli {

// summary.json. Every field is there from submission on.
std::string SummaryJson(const v1::Job& job);
// The summary, and more.
std::string EvaluationJson(const v1::Job& job, const ClassReport& report);
std::string PredictionsJson(const std::vector<Prediction>& predictions);
std::string ModelsJson(const std::vector<ZooListing>& models);
std::string JobsJson(const std::vector<v1::Job>& jobs);
std::string NodesJson(const std::vector<v1::NodeStatus>& nodes);
std::string FindingsJson(const std::vector<Finding>& machine,
                         const std::vector<PairFinding>& pairs);

// These two take one line.
std::string FieldJson(const std::string& name, std::string_view text);
std::string AddressesJson(const std::string& grpc, const std::string& http);

// The gRPC address in what AddressesJson gave, or "".
std::string GrpcAddressIn(std::string_view json);

}  // namespace lockstep::cli
