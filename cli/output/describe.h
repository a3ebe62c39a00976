#pragma once

#include <string>
#include <vector>

#include "cli/commands/doctor.h"
#include "cli/exit.h"
#include "cli/output/report.h"
#include "lockstep/v1/coordinator.pb.h"

// Jobs and nodes in words.

namespace lockstep::cli {

std::string DescribeEvaluation(const v1::Progress& progress, const ClassReport& report);
std::string DescribeModel(const ModelListing& model);
std::string ModelsTable(const std::vector<ZooListing>& models);
std::string JobsTable(const std::vector<v1::Job>& jobs);
std::string ComparisonTable(const std::vector<v1::Job>& jobs,
                            const std::vector<std::vector<std::string>>& settings);
std::string DescribeTrial(const v1::Sweep& sweep, const v1::SweepTrial& trial);
std::string TrialsTable(const v1::Sweep& sweep, const std::vector<TrialResult>& trials);
std::string SweepsTable(const std::vector<v1::Sweep>& sweeps);
std::string NodesTable(const std::vector<v1::NodeStatus>& nodes);
std::string FindingsTables(const std::vector<Finding>& machine,
                           const std::vector<PairFinding>& pairs);

// Prints the job as the result of a command. `folder`, if not empty, is where its results are.
void Show(const v1::Job& job, bool json, const std::string& folder = "");

// The same for a command that waited for the job, and so ends as the job did. Its error, if it has
// one, goes to standard error.
Exit Conclude(const v1::Job& job, bool json, const std::string& folder = "");

}  // namespace lockstep::cli
