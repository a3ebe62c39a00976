#include "cli/output/json.h"

#include <absl/strings/ascii.h>
#include <nlohmann/json.hpp>

#include "history/annotations.h"
#include "history/sweep_driver.h"
#include "job/events.h"
#include "job/message_json.h"
#include "job/metrics.h"
#include "job/retention.h"
#include "job/state.h"
#include "telemetry/diagnosis.h"

namespace lockstep::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSummaryFormat = 1;

std::string Text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

template <class Repeated>
Json ListOf(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

Json JsonOf(const google::protobuf::Message& message) {
  return Json::parse(job::MessageJson(message));
}

Json Summary(const v1::Job& job) {
  const v1::Profile timed = telemetry::RunningProfile(job.progress());
  const telemetry::Diagnosis diagnosis = telemetry::Diagnose(timed);
  Json step_times = Json::array();
  for (const v1::StepTimes& times : timed.workers()) {
    step_times.push_back({{"worker", times.worker()},
                          {"samples", times.samples()},
                          {"data_wait", times.data_wait()},
                          {"compute", times.compute()},
                          {"communication", times.communication()}});
  }
  const v1::Progress& progress = job.progress();
  const v1::Evaluation& eval = progress.eval();
  const v1::Provenance& provenance = job.provenance();
  const v1::Checkpoint* best = job::Best(job.checkpoints());
  Json checkpoints = Json::array();
  for (const v1::Checkpoint& checkpoint : job.checkpoints())
    checkpoints.push_back(checkpoint.steps());
  Json scores = {{"samples", eval.samples()}, {"loss", eval.loss()}};
  for (const auto& [name, value] : job::SortedOrZeros(job.spec(), eval.metrics()))
    scores[name] = value;
  Json summary = {{"job", job.id()},
                  {"project", job.spec().project()},
                  {"name", job.spec().name()},
                  {"owner", job.owner()},
                  {"priority", job.spec().priority()},
                  {"state", job::StateName(job.state())},
                  {"waiting_for", job.waiting_for()},
                  {"steps", progress.steps()},
                  {"total_steps", progress.total_steps()},
                  {"samples_per_second", progress.samples_per_second()},
                  {"train_loss", progress.train_loss()},
                  {"step_seconds", progress.step_seconds()},
                  {"data_wait_seconds", progress.data_wait_seconds()},
                  {"step_times", step_times},
                  {"bottleneck", diagnosis.bottleneck},
                  {"gradient_norm", progress.gradient_norm()},
                  {"precision", job.spec().precision()},
                  {"loss_scale", progress.loss_scale().scale()},
                  {"skipped_steps", progress.loss_scale().skipped_steps()},
                  {"training_state_bytes", progress.state_bytes()},
                  {"planned_memory_bytes", progress.planned_bytes()},
                  {"skipped_images", progress.skipped_images()},
                  {"stopped_early", progress.stopped_early()},
                  {"eval", scores},
                  {"reproducible", provenance.guarantee_lost().empty()},
                  {"not_reproducible_because", provenance.guarantee_lost()},
                  {"weights_sha256", job.weights_sha256()},
                  {"state_hash", progress.state_hash()},
                  {"pretrained", job.spec().model().pretrained()},
                  {"device", progress.device()},
                  {"version", job.version()},
                  {"machines", ListOf(job.machines())},
                  {"data_fingerprint", job.data_fingerprint()},
                  {"workers", job.workers()},
                  {"servers", job.servers()},
                  {"transport", progress.transport()},
                  {"shards_by_worker", ListOf(progress.shards_by_worker())},
                  {"recoveries", job.recoveries()},
                  {"rollbacks", ListOf(job.rollbacks())},
                  {"checkpoints", checkpoints},
                  {"best_checkpoint", best != nullptr ? best->steps() : 0},
                  {"checkpoint_error", job.checkpoint_error()},
                  {"resumed_from_step", provenance.resumed_from_step()},
                  {"changes", ListOf(provenance.changes())},
                  {"tokens_per_second", progress.tokens_per_second()},
                  {"tags", ListOf(job.tags())},
                  {"notes", job.notes()},
                  {"sweep", job.trial().sweep()},
                  {"pruned", history::WasPruned(job)},
                  {"error", job.failure().message()},
                  {"format_version", kSummaryFormat}};
  for (const auto& [name, value] : job::SortedOrZeros(job.spec(), progress.train_metrics()))
    summary["train_" + name] = value;
  return summary;
}

Json Summary(const v1::Sweep& sweep) {
  return {{"sweep", sweep.id()},
          {"name", sweep.spec().name()},
          {"owner", sweep.owner()},
          {"state", job::StateName(sweep.state())},
          {"metric", sweep.spec().metric()},
          {"trials", sweep.trials()},
          {"ended_trials", sweep.ended_trials()},
          {"pruned_trials", sweep.pruned_trials()},
          {"best_job", sweep.best().job()},
          {"best_settings", ListOf(sweep.best().settings())},
          {"folder", sweep.folder()},
          {"error", sweep.failure().message()}};
}

}  // namespace

std::string SummaryJson(const v1::Job& job) { return Text(Summary(job), 2); }

std::string EvaluationJson(const v1::Job& job, const ClassReport& report) {
  constexpr size_t kMaxClassesInMatrix = 1000;
  Json all = Summary(job);
  all["classes"] = all["mistakes"] = Json::array();
  for (const auto& [name, samples, correct] : report.classes) {
    const Json accuracy =
        samples == 0 ? Json() : Json(static_cast<double>(correct) / static_cast<double>(samples));
    all["classes"].push_back({{"class", name}, {"samples", samples}, {"accuracy", accuracy}});
  }
  for (const auto& [prediction, truth, loss] : report.mistakes) {
    all["mistakes"].push_back({{"file", prediction.file},
                               {"class", truth},
                               {"predicted", prediction.name},
                               {"probability", prediction.probability},
                               {"loss", loss}});
  }
  const size_t side = report.classes.size() <= kMaxClassesInMatrix ? report.classes.size() : 0;
  std::vector matrix(side, std::vector<int64_t>(side));
  for (const auto& [cell, count] : report.confusion) {
    if (side > 0) matrix[cell.first][cell.second] = count;
  }
  all["confusion"] = matrix;
  return Text(all, report.classes.size() > 20 ? -1 : 2);
}

std::string TextsJsonLines(const std::vector<std::string>& texts) {
  std::string lines;
  for (const std::string& text : texts) lines += Text({{"text", text}}, -1) + "\n";
  return lines;
}

std::string GenerationJson(const std::string& text, const std::vector<int32_t>& tokens,
                           bool stopped) {
  return Text({{"text", text}, {"tokens", tokens}, {"finish_reason", stopped ? "stop" : "length"}},
              -1);
}

std::string ModelJson(const ModelListing& model) {
  Json tensors = Json::array();
  for (const auto& [name, shape, role] : model.tensors)
    tensors.push_back({{"name", name}, {"shape", shape}, {"role", role}});
  return Text({{"input", model.input},
               {"classes", model.classes},
               {"weights", model.weights},
               {"tensors", tensors}},
              2);
}

std::string ModelsJson(const std::vector<ZooListing>& models) {
  Json list = Json::array();
  for (const auto& [name, weights, repository, cached, side] : models) {
    list.push_back({{"name", name},
                    {"weights", weights},
                    {"pretrained", repository},
                    {"cached", cached},
                    {"size", side}});
  }
  return Text(list, 2);
}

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
                    {"gpu", node.gpu().model()},
                    {"machine", node.machine()},
                    {"memory_bytes", node.has_gpu() ? node.gpu().bytes() : node.memory_bytes()},
                    {"labels", ListOf(node.labels())},
                    {"unavailable", status.unavailable()},
                    {"usage", JsonOf(status.usage())},
                    {"jobs", ListOf(status.jobs())}});
  }
  return Text(list, 2);
}

std::string FindingsJson(const std::vector<Finding>& machine,
                         const std::vector<PairFinding>& pairs) {
  Json all = {{"machine", Json::array()}, {"pairs", Json::array()}};
  for (const auto& [subject, fault, text] : machine) {
    all["machine"].push_back({{"subject", subject}, {"ok", !fault}, {"finding", text}});
  }
  for (const auto& [first, second, result] : pairs) {
    const v1::ProbeResponse measured = result.value_or(v1::ProbeResponse());
    all["pairs"].push_back({{"workers", Json::array({first, second})},
                            {"reachable", result.ok()},
                            {"transport", measured.transport()},
                            {"latency_seconds", measured.latency_seconds()},
                            {"bytes_per_second", measured.bytes_per_second()},
                            {"error", result.status().message()}});
  }
  return Text(all, 2);
}

std::string EventsJson(const std::vector<v1::JobEvent>& events) {
  Json list = Json::array();
  for (const v1::JobEvent& event : events) {
    list.push_back({{"time", event.time()},
                    {"worker", event.worker()},
                    {"kind", job::KindOf(event)},
                    {"text", job::DescribeEvent(event)}});
  }
  return Text(list, 2);
}

std::string ProfileJson(const v1::Profile& profile, const std::string& trace) {
  const telemetry::Diagnosis diagnosis = telemetry::Diagnose(profile);
  Json all = {{"bottleneck", diagnosis.bottleneck},
              {"advice", diagnosis.advice},
              {"slowest_worker", diagnosis.slowest_worker},
              {"slowdown", diagnosis.slowdown},
              {"step", JsonOf(diagnosis.mean)},
              {"trace", trace}};
  all["step"].erase("worker");
  all.update(JsonOf(profile));
  return Text(all, 2);
}

std::string VerifyJson(const VerifyReport& report) {
  const auto step = [](const std::optional<int64_t>& it) { return it ? Json(*it) : Json(); };
  return Text({{"verified", !report.differs_at},
               {"from_step", report.from_step},
               {"same_until_step", step(report.same_until)},
               {"hashes", report.hashes},
               {"state_hash", report.state_hash},
               {"differs_at_step", step(report.differs_at)},
               {"tensor", report.tensor},
               {"file", report.file},
               {"device", report.device},
               {"may_differ_because", report.inexact_because}},
              2);
}

std::string ReplayJson(const ReplayReport& report) {
  Json all = {{"step", report.step},
              {"from_step", report.from_step},
              {"exact", report.exact},
              {"loss", report.loss},
              {"weights_sha256", report.weights_sha256},
              {"first_not_finite", report.first_not_finite},
              {"picture", report.image},
              {"samples", report.samples}};
  for (const ReplayReport::Output& it : report.outputs) {
    all["outputs"].push_back({{"layer", it.layer},
                              {"operator", it.name},
                              {"backward", it.backward},
                              {"shape", it.shape},
                              {"mean", it.mean},
                              {"deviation", it.deviation},
                              {"lowest", it.lowest},
                              {"highest", it.highest},
                              {"zeros", it.zeros},
                              {"not_finite", it.not_finite}});
  }
  for (const auto& [name, norm, change] : report.tensors) {
    all["tensors"].push_back({{"name", name}, {"norm", norm}, {"change", change}});
  }
  return Text(all, 2);
}

std::string TrialsJson(const v1::Sweep& sweep, const std::vector<TrialResult>& trials) {
  Json list = Json::array();
  for (const auto& [trial, job] : trials) {
    list.push_back({{"trial", trial.number()},
                    {"settings", ListOf(trial.settings())},
                    {"stopped_at_epoch", trial.pruned_at_epoch()},
                    {"folder", job.folder()}});
    list.back().update(Summary(job));
    // The sweep knows these also of a trial that has no job.
    const bool pruned = trial.state() == v1::TRIAL_STATE_PRUNED;
    list.back().update({{"state", pruned ? "CANCELLED" : history::StateName(trial)},
                        {"pruned", pruned},
                        {"sweep", sweep.id()},
                        {"error", trial.error()}});
  }
  return Text(list, 2);
}

std::string SweepJson(const v1::Sweep& sweep) { return Text(Summary(sweep), 2); }

std::string SweepsJson(const std::vector<v1::Sweep>& sweeps) {
  Json list = Json::array();
  for (const v1::Sweep& sweep : sweeps) list.push_back(Summary(sweep));
  return Text(list, 2);
}

std::string ComparisonJson(const std::vector<v1::Job>& jobs,
                           const std::vector<std::vector<std::string>>& settings) {
  Json all = {{"settings", Json::object()}};
  for (const std::vector<std::string>& row : settings) {
    for (size_t i = 1; i < row.size(); ++i)
      all["settings"][row[0]].push_back(row[i].empty() ? Json() : Json(row[i]));
  }
  for (const v1::Job& job : jobs) all["jobs"].push_back(Summary(job));
  return Text(all, 2);
}

std::string RowsJson(const std::vector<std::vector<std::string>>& rows) {
  Json list = Json::array();
  for (size_t row = 1; row < rows.size(); ++row) {
    for (size_t i = 0; i < rows[0].size(); ++i)
      list[row - 1][absl::AsciiStrToLower(rows[0][i])] = rows[row][i];
  }
  return Text(list, 2);
}

std::string OnlyField(const std::string& object, const std::string& name) {
  const Json all = Json::parse(object, nullptr, /*allow_exceptions=*/false);
  return all.is_object() ? Text(Json{{name, all.value(name, Json())}}, 2) : object;
}

std::string ErrorJson(std::string_view message, absl::StatusCode code) {
  return Text({{"error", message}, {"code", absl::StatusCodeToString(code)}}, -1);
}

std::string FieldJson(const std::string& name, std::string_view text) {
  return Text({{name, text}}, -1);
}

std::string AddressesJson(const std::string& grpc, const std::string& http,
                          const std::string& page) {
  Json addresses = {{"http", http}};
  if (!grpc.empty()) addresses["address"] = grpc;
  if (!page.empty()) addresses["url"] = page;
  return Text(addresses, -1);
}

std::string GrpcAddressIn(std::string_view json) {
  Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_object() && value["address"].is_string() ? value["address"].get<std::string>()
                                                           : "";
}

}  // namespace lockstep::cli
