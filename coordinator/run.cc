#include "coordinator/run.h"

#include <sys/stat.h>

#include <algorithm>
#include <ranges>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>

#include "base/log.h"
#include "base/process.h"
#include "base/signals.h"
#include "coordinator/admin_service.h"
#include "coordinator/artifact_prefix.h"
#include "coordinator/artifact_service.h"
#include "coordinator/feed_service.h"
#include "coordinator/job_service.h"
#include "coordinator/node_service.h"
#include "coordinator/transfer_service.h"
#include "history/cluster_runs.h"
#include "rpc/access.h"
#include "web/site.h"

namespace lockstep::coordinator {
namespace {

// The folder is this process's for as long as the result lives.
absl::StatusOr<Descriptor> Claim(const Path& folder) {
  RETURN_IF_ERROR(CreateFolders(folder));
  // Earlier releases left these readable. The folder itself may hold other things.
  const std::vector<Path> entries = Entries(folder);
  const auto is_ours = [](const Path& entry) {
    const std::string name = entry.filename();
    return name.starts_with("jobs.db") || name == "artifacts" || name == kPrefixNote ||
           name == "lock" || name == "backup";
  };
  for (const Path& entry : entries | std::views::filter(is_ours)) MakePrivate(entry);
  if (std::ranges::all_of(entries, is_ours)) MakePrivate(folder);
  absl::StatusOr<Descriptor> lock = LockFile(folder / "lock");
  if (!absl::IsUnavailable(lock.status())) return lock;
  return BadInput("another coordinator is using ", folder.string());
}

template <class T>
absl::StatusOr<T> BlameStateFlag(absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return At("--state", AsBadInput(result.status()));
}

absl::StatusOr<WebhookUrls> WebhooksOf(const Options& options) {
  std::vector<std::string> given =
      absl::StrSplit(Environment(kWebhooksVariable), absl::ByAsciiWhitespace(), absl::SkipEmpty());
  given.insert(given.end(), options.webhooks.begin(), options.webhooks.end());
  return At(absl::StrCat("--webhook or ", kWebhooksVariable), ParseWebhooks(given));
}

absl::StatusOr<std::unique_ptr<ArtifactStore>> OpenArtifacts(const Options& options) {
  if (options.artifacts.empty()) {
    RETURN_IF_ERROR(At("--artifacts", CheckHasNoArtifactPrefix(options.state)));
    return BlameStateFlag(OpenArtifactFolder(options.state / "artifacts"));
  }
  ASSIGN_OR_RETURN(const S3Url prefix, At("--artifacts", S3Url::Parse(options.artifacts)));
  auto store = At("--artifacts", S3ArtifactStore::Open(prefix, options.state));
  if (absl::IsPermissionDenied(store.status())) return AsBadInput(store.status());
  return store;
}

absl::Status Serve(const Options& options) {
  ASSIGN_OR_RETURN(const WebhookUrls webhooks, WebhooksOf(options));
  ASSIGN_OR_RETURN(const Descriptor claim, BlameStateFlag(Claim(options.state)));
  PendingFile::SweepFolder(options.state);
  // From here on `lockstep backup` must not write over it.
  RemoveFile(options.state / "backup");
  const Path database = options.state / "jobs.db";
  const auto open_store = [&] {
    // A temporary state would not be looked for after a loss of power.
    return BlameStateFlag(history::JobStore::Open(database, /*durable=*/!options.temporary));
  };
  ASSIGN_OR_RETURN(history::JobStore store, open_store());
  ASSIGN_OR_RETURN(history::JobStore for_reads, open_store());
  ASSIGN_OR_RETURN(history::JobStore for_access, open_store());
  ASSIGN_OR_RETURN(history::JobStore for_sweeps, open_store());
  ASSIGN_OR_RETURN(const auto artifacts, OpenArtifacts(options));
  telemetry::Metrics metrics("coordinator");
  WebhookCaller webhook_caller(webhooks);
  ASSIGN_OR_RETURN(
      const auto cluster,
      Cluster::Open(std::move(store), *artifacts, metrics,
                    {.heartbeat_timeout = FromSeconds(options.heartbeat_timeout_seconds),
                     .first_id = options.first_id,
                     .retention_seconds = options.retention_days * 86400,
                     .keeps_everything = options.temporary,
                     .requires_tls = rpc::OwnCredentials() != nullptr && !options.trusted_network,
                     .call_webhook = [&](const v1::Job& job) { webhook_caller.Add(job); }}));
  ASSIGN_OR_RETURN(const auto sweeps, Sweeps::Open(std::move(for_sweeps), *cluster));
  webhook_caller.Start([&](const std::string& job, const std::string& note) {
    // The job may have been deleted. If it cannot be stored, the next coordinator calls again.
    cluster->FinishWebhookCall(job, note).IgnoreError();
  });
  // A temporary coordinator has no successor to make its calls.
  const absl::Cleanup stop_calling = [&] { webhook_caller.Stop(/*last_try=*/options.temporary); };
  metrics.AddSampler(
      [&](telemetry::Samples& samples) { cluster->TakeClusterMetrics().Report(samples); });

  Guards guards = {Throttle(options.calls_a_second),
                   Streams(FromSeconds(12 * options.heartbeat_timeout_seconds)),
                   ArtifactReaders(std::move(for_access))};
  FeedRelay feeds;
  const std::vector<std::shared_ptr<grpc::Service>> services = {
      NewAdminService(*cluster, *artifacts, database),
      NewJobService(*cluster, *sweeps, *artifacts, guards, std::move(for_reads),
                    {.estimates_memory = !options.temporary, .webhooks = webhooks}),
      NewArtifactService(*artifacts, guards),
      NewNodeService(*cluster),
      NewFeedService(*cluster, feeds),
      NewTransferService(dynamic_cast<S3ArtifactStore*>(artifacts.get()))};
  std::vector<grpc::Service*> pointers;
  pointers.reserve(services.size());
  for (const auto& service : services) pointers.push_back(service.get());
  rpc::HostOptions ports = options.host;
  // The page is a client like any other.
  ports.make_site = [&](const std::string& grpc) -> absl::StatusOr<telemetry::HttpHandler> {
    ASSIGN_OR_RETURN(auto client, rpc::CoordinatorClient::Create(grpc, StopRequested));
    const auto runs_for = [client](const std::string& authorization) {
      return history::NewClusterRuns(client.WithAuthorization(authorization));
    };
    return web::NewSite(runs_for);
  };
  ASSIGN_OR_RETURN(const auto host, rpc::Host::Start(ports, pointers, metrics));
  while (!WaitForStop(std::chrono::milliseconds(100))) {
    cluster->Tick();
    sweeps->Tick(Now());
    guards.streams.CancelStalled();
    for (const std::string& job :
         feeds.TakeStarved(Now(), FromSeconds(6 * options.heartbeat_timeout_seconds))) {
      if (cluster->Pause(job).ok()) Log("job ", job, ": nothing draws its samples any more");
    }
  }
  cluster->Close();
  return absl::OkStatus();
}

}  // namespace

absl::Status Run(const Options& options) {
  umask(077);
  std::error_code ignored;
  if (options.temporary) {
    const Path mark = options.state / "temporary";
    if (!Exists(mark) && !std::filesystem::is_empty(options.state, ignored)) {
      return BadInput(
          "--temporary: needs an empty --state, since it removes the folder afterwards");
    }
    RETURN_IF_ERROR(WriteFileAtomically(mark, ""));
    IgnoreStopSignals();
    StopAtEndOfInput();
    rpc::LetNodesAdminister();
  }
  RaiseDescriptorLimit();
  RETURN_IF_ERROR(Serve(options));
  if (options.temporary) std::filesystem::remove_all(options.state, ignored);
  return absl::OkStatus();
}

}  // namespace lockstep::coordinator
