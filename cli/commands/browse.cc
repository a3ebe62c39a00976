#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <limits>

#include <absl/strings/match.h>
#include <absl/time/time.h>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/output/describe.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "history/annotations.h"
#include "history/local_runs.h"
#include "history/query.h"
#include "job/events.h"
#include "job/state.h"
#include "rpc/access.h"
#include "rpc/address.h"
#include "rpc/host.h"
#include "web/site.h"

// The commands that look through what jobs have done, on a cluster or on this machine.

namespace lockstep::cli {
namespace {

// A script may be asking whether the coordinator is up.
absl::StatusOr<std::unique_ptr<history::Runs>> OpenRunsForPeople(const ClientOptions& options) {
  return OpenRuns(options, isatty(STDOUT_FILENO) != 0 && history::HasLocalRuns());
}

absl::StatusOr<std::vector<v1::Job>> GetAll(history::Runs& runs,
                                            const std::vector<std::string>& ids) {
  std::vector<v1::Job> jobs;
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(jobs.emplace_back(), Known(runs.Get(id)));
  }
  return jobs;
}

// By its name, its host or its process.
bool IsFrom(const v1::JobEvent& event, const std::string& worker) {
  return worker.empty() || absl::StrContains("/" + event.worker() + "/", "/" + worker + "/");
}

std::string LogLine(const v1::JobEvent& event) {
  const absl::Time time = absl::UnixEpoch() + absl::Seconds(event.time());
  return Printable(
      absl::StrCat(absl::FormatTime("%Y-%m-%d %H:%M:%E3S", time, absl::LocalTimeZone()), "  ",
                   event.worker().empty() ? "coordinator" : event.worker(),
                   event.has_output() ? " | " : "  ", job::DescribeEvent(event)));
}

}  // namespace

Result ShowStatus(const ClientOptions& options, const std::string& id) {
  ASSIGN_OR_RETURN(const auto runs, OpenRunsForPeople(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(runs->Get(id)));
  Show(job, options.json, job.folder());
  return Exit::kDone;
}

Result ListJobs(const ClientOptions& options, const JobQuery& query) {
  std::vector<v1::Job> jobs;
  const auto select = [&]() -> absl::Status {
    RETURN_IF_ERROR(At("--where", history::Filter(query.conditions, jobs)));
    return At("--sort", history::Sort(query.sort.empty() ? "id" : query.sort,
                                      query.reverse != query.sort.empty(), jobs));
  };
  ASSIGN_OR_RETURN(const auto runs, OpenRunsForPeople(options));
  const bool newest_first = query.conditions.empty() && query.sort.empty() && !query.reverse;
  ASSIGN_OR_RETURN(
      jobs, runs->List(newest_first ? query.limit + 1 : std::numeric_limits<int64_t>::max()));
  RETURN_IF_ERROR(select());
  const bool more = std::ssize(jobs) > query.limit;
  if (more) jobs.resize(query.limit);
  Print(options.json ? JobsJson(jobs) : JobsTable(jobs));
  if (more)
    PrintError(absl::StrCat("there are ", newest_first ? "older" : "more",
                            " jobs; raise --limit to see them"));
  return Exit::kDone;
}

Result ListSweeps(const ClientOptions& options, int limit) {
  ASSIGN_OR_RETURN(const auto runs, OpenRunsForPeople(options));
  ASSIGN_OR_RETURN(const std::vector<v1::Sweep> sweeps, history::ReadSweeps(*runs, limit));
  Print(options.json ? SweepsJson(sweeps) : SweepsTable(sweeps));
  return Exit::kDone;
}

Result Annotate(const ClientOptions& options, const std::vector<std::string>& ids,
                const AnnotateOptions& wanted) {
  if (wanted.add_tags.empty() && wanted.remove_tags.empty() && !wanted.notes)
    return BadInput("give --tag, --untag or --notes");
  v1::AnnotateJobRequest request;
  request.mutable_add_tags()->Assign(wanted.add_tags.begin(), wanted.add_tags.end());
  for (const std::string& tag : wanted.remove_tags) request.add_remove_tags(Printable(tag));
  if (wanted.notes) request.set_notes(*wanted.notes);
  // Text that is not UTF-8 could not even be sent.
  v1::Job blank;
  RETURN_IF_ERROR(history::Annotate(request, blank));
  // A cluster's job and a local run may have the same id.
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(options, /*may_fall_back=*/false));
  // A slip in one number changes nothing.
  ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, GetAll(*runs, ids));
  for (v1::Job& job : jobs) {
    request.set_id(job.id());
    ASSIGN_OR_RETURN(job, runs->Annotate(request));
  }
  Print(options.json ? JobsJson(jobs) : JobsTable(jobs));
  return Exit::kDone;
}

Result Compare(const ClientOptions& options, const std::vector<std::string>& ids) {
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(options));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, GetAll(*runs, ids));
  const auto settings = history::DifferingSettings(jobs);
  Print(options.json ? ComparisonJson(jobs, settings) : ComparisonTable(jobs, settings));
  return Exit::kDone;
}

Result ExportCurves(const ClientOptions& options, const std::vector<std::string>& ids) {
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(options));
  RETURN_IF_ERROR(GetAll(*runs, ids).status());
  std::string csv;
  RETURN_IF_ERROR(history::WriteCurvesCsv(*runs, ids, [&](std::string_view rows) {
    if (options.json) csv += rows;
    if (!options.json) std::fwrite(rows.data(), 1, rows.size(), stdout);
    return std::fflush(stdout) != 0 || StopRequested() ? absl::CancelledError("stopped")
                                                       : absl::OkStatus();
  }));
  if (options.json) Print(FieldJson("csv", csv));
  return Exit::kDone;
}

Result ShowLogs(const ClientOptions& options, const std::string& id, const std::string& worker,
                bool follow) {
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(options));
  std::vector<v1::JobEvent> all;
  int64_t shown = 0;
  const auto show_new = [&]() -> absl::StatusOr<bool> {
    // First, so that the events of its end are not missed.
    ASSIGN_OR_RETURN(const v1::Job job, Known(runs->Get(id)));
    while (!StopRequested() && std::ferror(stdout) == 0) {
      ASSIGN_OR_RETURN(const std::vector<v1::JobEvent> events, runs->Events(id, shown));
      if (events.empty())
        return follow && !job::HasEnded(job.state()) && !job::HasPausedItself(job);
      shown = events.back().sequence();
      for (const v1::JobEvent& event : events) {
        if (IsFrom(event, worker)) options.json ? all.push_back(event) : Print(LogLine(event));
      }
    }
    return false;
  };
  ASSIGN_OR_RETURN(bool more, show_new());
  for (Instant heard = Now(); more && !WaitForStop(std::chrono::milliseconds(200));) {
    const absl::StatusOr<bool> outcome = show_new();
    // A lost coordinator gets a minute to come back.
    if (absl::IsUnavailable(outcome.status()) && Now() - heard < std::chrono::minutes(1)) continue;
    ASSIGN_OR_RETURN(more, outcome);
    heard = Now();
  }
  if (options.json) Print(EventsJson(all));
  return Exit::kDone;
}

Result ServePage(const std::string& address, bool insecure, bool json) {
  // A client's credentials are for its cluster, and cannot serve anything.
  if (const v1::Credentials* own = rpc::OwnCredentials(); own != nullptr && own->key().empty()) {
    unsetenv(rpc::kCredentialsVariable);
    RETURN_IF_ERROR(rpc::LoadAccess());
  }
  ASSIGN_OR_RETURN(rpc::Address place, At("--http", rpc::Listenable(address, insecure)));
  ASSIGN_OR_RETURN(const std::shared_ptr<history::Runs> runs, history::OpenLocalRuns());
  ASSIGN_OR_RETURN(const telemetry::HttpIdentity identity, rpc::OwnIdentity());
  ASSIGN_OR_RETURN(
      const auto server,
      At("--http", telemetry::HttpServer::Start(
                       place.host, place.port,
                       web::NewSite([shown = runs](const auto&) { return shown; }), identity)));
  place.port = server->port();
  ASSIGN_OR_RETURN(const rpc::ServedToken served, rpc::ServeWithLocalToken(place.port));
  const std::string url = web::PageUrl(place.ToString(), served.token);
  Print(json ? AddressesJson("", place.ToString(), url) : "This machine's runs are at " + url);
  while (!WaitForStop(std::chrono::hours(1))) {
  }
  return Exit::kDone;
}

}  // namespace lockstep::cli
