#include "cli/json.h"

#include <nlohmann/json.hpp>

#include "job/state.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSummaryFormat = 1;

std::string Text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json Summary(const v1::Job& job) {
  const v1::Progress& progress = job.progress();
  const v1::Evaluation& eval = progress.eval();
  return {{"job", job.id()},
          {"project", job.spec().project()},
          {"name", job.spec().name()},
          {"state", job::StateName(job.state())},
          {"waiting_for", job.waiting_for()},
          {"steps", progress.steps()},
          {"total_steps", progress.total_steps()},
          {"samples_per_second", progress.samples_per_second()},
          {"train_loss", progress.train_loss()},
          {"eval",
           {{"samples", eval.samples()},
            {"loss", eval.loss()},
            {"top1", eval.top1()},
            {"top5", eval.top5()}}},
          // No setting of this version gives the guarantee up.
          {"reproducible", true},
          {"weights_sha256", job.weights_sha256()},
          {"device", progress.device()},
          {"workers", job.workers()},
          {"servers", job.servers()},
          {"recoveries", job.recoveries()},
          {"error", job.failure().message()},
          {"format_version", kSummaryFormat}};
}

}  // namespace

std::string SummaryJson(const v1::Job& job) { return Text(Summary(job), 2); }

std::string JobsJson(const std::vector<v1::Job>& jobs) {
  Json list = Json::array();
  for (const v1::Job& job : jobs) list.push_back(Summary(job));
  return Text(list, 2);
}

std::string NodesJson(const std::vector<v1::NodeStatus>& nodes) {
  Json list = Json::array();
  for (const v1::NodeStatus& status : nodes) {
    const v1::Node& node = status.node();
    list.push_back({{"name", node.name()},
                    {"role", job::RoleName(node.role())},
                    {"address", node.address()},
                    {"http", node.http_address()},
                    {"threads", node.threads()},
                    {"jobs", std::vector(status.jobs().begin(), status.jobs().end())}});
  }
  return Text(list, 2);
}

std::string FieldJson(const std::string& name, std::string_view text) {
  return Text({{name, text}}, -1);
}

std::string AddressesJson(const std::string& grpc, const std::string& http) {
  return Text({{"address", grpc}, {"http", http}}, -1);
}

std::string GrpcAddressIn(std::string_view json) {
  Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_object() && value["address"].is_string() ? value["address"].get<std::string>()
                                                           : "";
}

}  // namespace lockstep::cli
