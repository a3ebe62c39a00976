#include "web/api.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/json/json.h>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/text.h"
#include "base/version.h"
#include "history/annotations.h"
#include "history/query.h"
#include "history/sweep_driver.h"
#include "job/events.h"
#include "job/message_json.h"
#include "job/metrics.h"
#include "job/state.h"
#include "job/yaml_writer.h"
#include "telemetry/diagnosis.h"
#include "web/settings_table.h"

namespace lockstep::web {
namespace {

using history::Runs;
using telemetry::HttpRequest;
using telemetry::HttpResponse;
using Json = nlohmann::json;
using Answer = absl::StatusOr<HttpResponse>;

constexpr char kJson[] = "application/json";
constexpr int64_t kMaxRuns = 5000;
constexpr int kMaxSweeps = 500;
constexpr size_t kNotesBytesInList = 300;

HttpResponse Respond(const Json& value) {
  return {kJson, value.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

Json JsonOf(const google::protobuf::Message& message) {
  return Json::parse(job::MessageJson(message));
}

Json JsonOf(const std::vector<SettingsTable::Entry>& settings) {
  Json pairs = Json::array();
  for (const auto& [key, value] : settings)
    pairs.push_back(Json::array({key, value ? Json(*value) : Json()}));
  return pairs;
}

// The body of a POST is the RPC's request.
template <class Message>
absl::StatusOr<Message> RequestIn(const HttpRequest& request, const std::string& id) {
  Message message;
  if (!google::protobuf::json::JsonStringToMessage(request.body, &message).ok())
    return BadInput("the request is not valid JSON of ", Message::descriptor()->name());
  message.set_id(id);
  return message;
}

int64_t NumberIn(const HttpRequest& request, const std::string& name) {
  int64_t number = 0;
  return absl::SimpleAtoi(request.Query(name), &number) ? number : 0;
}

Json Row(const v1::Job& job) {
  const v1::Progress& progress = job.progress();
  const auto known = [](bool is_known, double value) { return is_known ? Json(value) : Json(); };
  return {{"id", job.id()},
          {"project", job.spec().project()},
          {"name", job.spec().name()},
          {"state", history::ShownState(job)},
          {"tags", std::vector(job.tags().begin(), job.tags().end())},
          {"notes", job.notes()},
          {"sweep", job.trial().sweep()},
          {"waiting_for", job.waiting_for()},
          {"steps", progress.steps()},
          {"total_steps", progress.total_steps()},
          {"metrics", job::Sorted(progress.eval().metrics())},
          {"loss", known(progress.has_eval(), progress.eval().loss())},
          {"train_loss", known(progress.steps() > 0, progress.train_loss())},
          {"speed", known(progress.steps() > 0, progress.samples_per_second())},
          {"workers", job.workers()},
          {"submitted", job.submitted_at()},
          {"seconds", known(job.started_at() > 0, history::SecondsOf(job))}};
}

// By metric: whether higher is better, where its name says.
Json Directions(std::span<const v1::Job> jobs) {
  std::set<std::string> names;
  for (const v1::Job& job : jobs) {
    for (const auto& [name, value] : job.progress().eval().metrics()) names.insert(name);
  }
  Json directions = Json::object();
  for (const std::string& name : names) {
    if (const auto objective = job::Objective::Parse(name); objective.ok())
      directions[name] = objective->maximise;
  }
  return directions;
}

Answer Overview(Runs& runs) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, runs.List(kMaxRuns));
  ASSIGN_OR_RETURN(const v1::ListNodesResponse nodes, runs.Nodes());
  const SettingsTable settings = SettingsTable::Of(jobs);
  Json rows = Json::array();
  for (size_t i = 0; i < jobs.size(); ++i) {
    Json& row = rows.emplace_back(Row(jobs[i]));
    row["notes"] = Printable(jobs[i].notes().substr(0, kNotesBytesInList));
    row["settings"] = JsonOf(settings.own[i]);
  }
  return Respond({{"cluster", runs.is_cluster()},
                  {"version", kVersion},
                  {"nodes", JsonOf(nodes)["nodes"]},
                  {"complete", std::ssize(jobs) < kMaxRuns},
                  {"rising", Directions(jobs)},
                  {"usual_settings", JsonOf(settings.usual)},
                  {"runs", std::move(rows)}});
}

Json Analysis(const v1::Profile& profile) {
  const telemetry::Diagnosis diagnosis = telemetry::Diagnose(profile);
  Json all = JsonOf(profile);
  all.update({{"bottleneck", diagnosis.bottleneck},
              {"advice", diagnosis.advice},
              {"mean", JsonOf(diagnosis.mean)}});
  return all;
}

Answer Run(Runs& runs, v1::Job job) {
  Json all = Row(job);
  all["settings"] = job::Settings(job.spec());
  all["rising"] = Directions({&job, 1});
  all["yaml"] = job::ToYaml(job.spec());
  all["running_profile"] = Analysis(telemetry::RunningProfile(job.progress()));
  all["files"] = Json::array();
  for (const history::RunFile& file : runs.Files(job)) all["files"].push_back(file.name);
  job.clear_spec();
  all["job"] = JsonOf(job);
  return Respond(all);
}

Answer Details(Runs& runs, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::JobDetails details, runs.Details(id));
  return Respond(
      {{"profile", details.has_profile() ? Analysis(details.profile()) : Json()},
       {"confusion", details.has_confusion() ? JsonOf(details.confusion()) : Json()},
       {"predictions", details.has_predictions() ? JsonOf(details.predictions()) : Json()}});
}

Answer Curves(Runs& runs, const std::string& id, const HttpRequest& request) {
  v1::GetCurvesRequest wanted;
  wanted.set_id(id);
  wanted.set_after_step(NumberIn(request, "after"));
  wanted.set_evaluated_after_step(wanted.after_step());
  wanted.set_last_step(NumberIn(request, "last"));
  wanted.set_thin_to(1000);
  ASSIGN_OR_RETURN(const v1::GetCurvesResponse curves, runs.Curves(wanted));
  return HttpResponse{kJson, job::MessageJson(curves, /*indented=*/false)};
}

Answer Events(Runs& runs, const std::string& id, int64_t after) {
  absl::StatusOr<std::vector<v1::JobEvent>> events = runs.Events(id, after);
  // The rest of the job's page is for every viewer, so the log says why it is not.
  if (absl::IsPermissionDenied(events.status())) {
    v1::JobEvent refusal;
    refusal.set_sequence(1);
    refusal.set_time(UnixSeconds());
    refusal.set_note(events.status().message());
    events = std::vector(after == 0 ? 1 : 0, refusal);
  }
  RETURN_IF_ERROR(events.status());
  Json lines = Json::array();
  for (const v1::JobEvent& event : *events) {
    lines.push_back({{"sequence", event.sequence()},
                     {"time", event.time()},
                     {"worker", event.worker()},
                     {"kind", job::KindOf(event)},
                     {"text", job::DescribeEvent(event)}});
    if (event.has_sample()) lines.back()["sample"] = JsonOf(event.sample());
  }
  return Respond(lines);
}

Answer Download(Runs& runs, const v1::Job& job, const std::string& name) {
  HttpResponse response = {.type = "application/octet-stream",
                           .headers = {{"Content-Disposition", "attachment"}}};
  const std::vector<history::RunFile> files = runs.Files(job);
  if (name == "job.yaml") {
    response.body = job::ToYaml(job.spec());
  } else if (name == "curves.csv") {
    response.stream = [&runs, job](const auto& sink) {
      return history::WriteCurvesCsv(runs, {job.id()}, sink);
    };
  } else if (const auto file = std::ranges::find(files, name, &history::RunFile::name);
             file != files.end()) {
    // Once a stream has begun, it can no longer say why it fails.
    RETURN_IF_ERROR(runs.CheckReadable(job, *file));
    response.stream = [&runs, job, file = *file](const auto& sink) {
      return runs.Read(job, file, sink);
    };
  } else {
    return absl::NotFoundError("the job has no such file");
  }
  return response;
}

Answer Act(Runs& runs, const std::string& id, const std::string& name, const HttpRequest& request) {
  if (name == "annotate") {
    ASSIGN_OR_RETURN(const auto change, RequestIn<v1::AnnotateJobRequest>(request, id));
    ASSIGN_OR_RETURN(const v1::Job job, runs.Annotate(change));
    return Respond(Row(job));
  }
  if (name == "resubmit") {
    ASSIGN_OR_RETURN(const auto change, RequestIn<v1::ResubmitJobRequest>(request, id));
    ASSIGN_OR_RETURN(const v1::Job job, runs.Resubmit(change));
    return Respond(Row(job));
  }
  using enum Runs::Action;
  const std::map<std::string, Runs::Action> actions = {
      {"pause", kPause}, {"resume", kResume}, {"cancel", kCancel}, {"profile", kProfile}};
  if (!actions.contains(name)) return absl::NotFoundError("there is no such action");
  RETURN_IF_ERROR(runs.Ask(id, actions.at(name), Runs::kUsualTraceSteps));
  return Respond(Json::object());
}

Json Row(const v1::SweepTrial& trial) {
  const v1::Evaluation& eval = trial.evaluation().eval();
  std::map<std::string, double> metrics = job::Sorted(eval.metrics());
  if (trial.has_evaluation()) metrics["loss"] = eval.loss();
  return {{"number", trial.number()},
          {"job", trial.job()},
          {"state", history::StateName(trial)},
          {"settings", std::vector(trial.settings().begin(), trial.settings().end())},
          {"epoch", trial.evaluation().epoch()},
          {"metrics", metrics},
          {"error", trial.error()}};
}

Json Row(const v1::Sweep& sweep) {
  const auto objective =
      job::Objective::Parse(sweep.spec().metric()).value_or(job::Objective{"loss"});
  return {{"id", sweep.id()},
          {"name", sweep.spec().name()},
          {"owner", sweep.owner()},
          {"state", job::StateName(sweep.state())},
          {"stopping", sweep.stopping()},
          {"error", sweep.failure().message()},
          {"method", sweep.spec().method()},
          {"metric", objective.metric},
          {"maximise", objective.maximise},
          {"count", sweep.trials()},
          {"ended", sweep.ended_trials()},
          {"pruned", sweep.pruned_trials()},
          {"submitted", sweep.submitted_at()},
          {"best", sweep.has_best() ? Row(sweep.best()) : Json()}};
}

Answer Sweeps(Runs& runs) {
  ASSIGN_OR_RETURN(const std::vector<v1::Sweep> sweeps, history::ReadSweeps(runs, kMaxSweeps));
  Json rows = Json::array();
  for (const v1::Sweep& sweep : sweeps) rows.push_back(Row(sweep));
  return Respond(rows);
}

Answer Sweep(Runs& runs, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::GetSweepResponse found, history::ReadSweep(runs, id));
  Json all = Row(found.sweep());
  for (const v1::SweepParameter& parameter : found.sweep().spec().parameters())
    all["parameters"].push_back({{"key", parameter.key()}, {"log", parameter.has_log_uniform()}});
  std::vector<v1::SweepTrial> trials(found.trials().begin(), found.trials().end());
  history::RankTrials(found.sweep().spec(), trials);
  for (const v1::SweepTrial& trial : trials) all["trials"].push_back(Row(trial));
  return Respond(all);
}

Answer RouteSweeps(Runs& runs, const std::string& method, const std::string& id,
                   const std::string& part) {
  if (method == "GET" && part.empty()) return id.empty() ? Sweeps(runs) : Sweep(runs, id);
  if (method != "POST" || part != "cancel") return absl::NotFoundError("there is no such page");
  RETURN_IF_ERROR(runs.CancelSweep(id));
  return Respond(Json::object());
}

Answer Route(Runs& runs, const HttpRequest& request) {
  // "", "api", "runs" or "sweeps", and then perhaps an id, a part of that, and a file's name.
  std::vector<std::string> words = absl::StrSplit(request.path, absl::MaxSplits('/', 5));
  words.resize(6);
  const auto& [id, part] = std::tie(words[3], words[4]);
  if (words[2] == "sweeps") return RouteSweeps(runs, request.method, id, part);
  if (words[2] != "runs") return absl::NotFoundError("there is no such page");
  if (request.method == "POST") return Act(runs, id, part, request);
  if (id.empty()) return Overview(runs);
  if (part == "details") return Details(runs, id);
  if (part == "curves") return Curves(runs, id, request);
  if (part == "events") return Events(runs, id, NumberIn(request, "after"));
  ASSIGN_OR_RETURN(v1::Job job, runs.Get(id));
  if (part == "files") return Download(runs, job, words[5]);
  return part.empty() ? Run(runs, std::move(job)) : absl::NotFoundError("there is no such page");
}

}  // namespace

HttpResponse Failure(const absl::Status& status) {
  using enum absl::StatusCode;
  const std::map<absl::StatusCode, int> codes = {
      {kInvalidArgument, 400}, {kUnauthenticated, 401},    {kPermissionDenied, 403},
      {kNotFound, 404},        {kFailedPrecondition, 409}, {kResourceExhausted, 429},
      {kUnavailable, 503}};
  HttpResponse response = Respond({{"error", status.message()}});
  response.status = codes.contains(status.code()) ? codes.at(status.code()) : 500;
  return response;
}

HttpResponse Api(Runs& runs, const HttpRequest& request) {
  Answer answer = Route(runs, request);
  return answer.ok() ? *std::move(answer) : Failure(answer.status());
}

HttpResponse Discovery(Runs& runs, const HttpRequest& request) {
  const absl::StatusOr<v1::ListNodesResponse> nodes = runs.Nodes();
  if (!nodes.ok()) return Failure(nodes.status());
  Json targets = Json::array();
  const auto add = [&](const std::string& address, const char* role, const std::string& name) {
    targets.push_back(
        {{"targets", Json::array({address})}, {"labels", {{"node_role", role}, {"node", name}}}});
  };
  // The address by which Prometheus has just reached it.
  if (runs.is_cluster()) add(request.Header("host"), "coordinator", "coordinator");
  for (const v1::NodeStatus& status : nodes->nodes()) {
    add(status.node().http_address(), job::RoleName(status.node().role()), status.node().name());
  }
  return Respond(targets);
}

}  // namespace lockstep::web
