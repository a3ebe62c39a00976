#include "cli/local/local_cluster.h"

#include <sys/socket.h>

#include <cstdlib>
#include <ranges>
#include <utility>

#include "base/math.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/credentials.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "coordinator/webhooks.h"
#include "rpc/access.h"
#include "rpc/channel.h"
#include "rpc/shared_folder.h"

namespace lockstep::cli {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

constexpr auto kStartTimeout = 120s;

bool AreOnOneMachine(const Rank& rank) {
  return rank.rendezvous.host == "localhost" || rank.rendezvous.IsLoopback();
}

std::string ListenOn(const Rank& rank, int port) {
  const bool is_v6 = absl::StrContains(rank.rendezvous.host, ':');
  return rpc::Address{AreOnOneMachine(rank) ? rank.rendezvous.host
                      : is_v6               ? "::"
                                            : "0.0.0.0",
                      port}
      .ToString();
}

// A machine's own name often resolves to loopback there, and only there.
absl::StatusOr<std::string> OwnAddress(const Rank& rank) {
  ASSIGN_OR_RETURN(rpc::Address address, rank.rendezvous.Resolve());
  if (address.IsLoopback() && !AreOnOneMachine(rank))
    address.host = rpc::FirstHostOnNetwork().value_or(address.host);
  return address.ToString();
}

// Workers whose threads just fill the machine each keep to a part of it, and so to its memory.
std::vector<int> CoresOfWorker(const LocalCluster::Options& options, int64_t place) {
  const std::vector<int> all = AllowedCores();
  const int64_t threads = options.threads;
  if (options.rank || threads == 1 || options.workers * threads != std::ssize(all)) return {};
  return {all.begin() + place * threads, all.begin() + (place + 1) * threads};
}

}  // namespace

absl::Status LocalCluster::Secure(bool has_ranks) {
  static std::optional<bool> done_for;
  if (std::exchange(done_for, has_ranks) == has_ranks) return absl::OkStatus();
  setenv(rpc::kTokenVariable, UnguessableId().c_str(), /*replace=*/1);
  // A user's own are for another cluster.
  const v1::Credentials* given = rpc::OwnCredentials();
  if (!has_ranks) {
    unsetenv(rpc::kCredentialsVariable);
  } else if (given == nullptr || given->key().empty()) {
    ASSIGN_OR_RETURN(const Path file, CredentialsForRanks());
    setenv(rpc::kCredentialsVariable, file.c_str(), /*replace=*/1);
  }
  return rpc::LoadAccess();
}

absl::Status LocalCluster::Launch(Member& member) const {
  std::vector<std::string> arguments = {"lockstep", member.role, "--quiet", "--json"};
  arguments.insert(arguments.end(), member.flags.begin(), member.flags.end());
  std::vector<std::string> variables = {"TMPDIR=" + folder_.path().string()};
  if (has_coordinator())
    variables.push_back(absl::StrCat(rpc::kSharedFolderVariable, "=", folder_.path().string()));
  ASSIGN_OR_RETURN(member.process, ChildProcess::Start({.arguments = std::move(arguments),
                                                        .environment = std::move(variables),
                                                        .signal_when_orphaned = SIGTERM,
                                                        .cores = member.cores}));
  return absl::OkStatus();
}

absl::Status LocalCluster::Add(const std::string& role, std::vector<std::string> flags,
                               std::vector<int> cores) {
  Member member = {role, std::move(flags), std::move(cores)};
  RETURN_IF_ERROR(Launch(member));
  members_.push_back(std::move(member));
  return absl::OkStatus();
}

absl::StatusOr<std::string> LocalCluster::StartCoordinator(const Options& options) {
  const std::string listen = rank_ ? ListenOn(*rank_, rank_->rendezvous.port) : "127.0.0.1:0";
  RETURN_IF_ERROR(At("rank 0", rpc::Listenable(listen, /*insecure=*/false).status()));
  std::vector<std::string> flags = {"--listen=" + listen, "--http=" + options.http,
                                    absl::StrCat("--first-id=", options.job_id), "--temporary",
                                    "--state=" + folder_.path().string()};
  if (options.trusted_network) flags.emplace_back("--trusted-network");
  RETURN_IF_ERROR(Add("coordinator", std::move(flags)));
  std::string line;
  for (const Instant deadline = Now() + kStartTimeout; !line.ends_with('\n') && Now() < deadline;) {
    const absl::StatusOr<std::string> output = members_[0].process->Read(deadline - Now());
    if (!output.ok()) break;
    line += *output;
  }
  std::string address = GrpcAddressIn(line);
  if (address.empty()) return absl::InternalError("the coordinator did not start");
  if (rank_) return OwnAddress(*rank_);
  // Where the nodes will look for its successor.
  members_[0].flags[0] = "--listen=" + address;
  return address;
}

absl::Status LocalCluster::AwaitNodes(const Options& options) {
  const int wanted = (rank_ ? rank_->count : options.workers) + options.servers;
  const Duration timeout = rank_ ? 5 * kStartTimeout : kStartTimeout;
  ProgressDisplay display;
  for (const Instant deadline = Now() + timeout; Now() < deadline;) {
    for (const Member& member : members_) {
      const std::optional<std::string> ending = member.process->Wait(0s);
      if (ending) return absl::AbortedError(absl::StrCat("a ", member.role, " process ", *ending));
    }
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client_->ListNodes());
    if (list.nodes_size() >= wanted) return absl::OkStatus();
    if (rank_)
      display.Status("waiting for " + Count(wanted - list.nodes_size(), "more rank"), -1, "");
    if (WaitForStop(rank_ ? 50ms : 5ms)) return absl::CancelledError("stopped");
  }
  return absl::DeadlineExceededError("the workers did not all start within " +
                                     FormatDuration(Seconds(timeout)));
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const Options& options,
                                                                  TemporaryFolder staging) {
  RETURN_IF_ERROR(Secure(options.rank.has_value()));
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(std::move(staging), options.rank));
  std::string address = options.rank ? options.rank->rendezvous.ToString() : "";
  if (cluster->has_coordinator()) {
    rpc::UseSharedFolder(cluster->folder_.path());
    ASSIGN_OR_RETURN(address, cluster->StartCoordinator(options));
  }
  std::vector<std::string> arguments = {"--coordinator=" + address};
  if (options.rank) arguments.push_back("--listen=" + ListenOn(*options.rank, 0));
  for (int i = 0; cluster->has_coordinator() && i < options.servers; ++i) {
    RETURN_IF_ERROR(cluster->Add("server", arguments));
  }
  arguments.push_back(absl::StrCat("--threads=", options.threads));
  arguments.push_back(absl::StrCat("--memory=", options.memory_bytes));
  for (const std::string& root : options.data_roots) arguments.push_back("--data-root=" + root);
  const Range places = options.rank ? Range{options.rank->on_machine, options.rank->on_machine + 1}
                                    : Range{0, options.workers};
  for (int64_t place = places.begin; place < places.end; ++place) {
    std::vector<std::string> own = arguments;
    own.push_back("--gpus=" + options.gpus[place % options.gpus.size()]);
    RETURN_IF_ERROR(cluster->Add("worker", std::move(own), CoresOfWorker(options, place)));
  }
  ASSIGN_OR_RETURN(cluster->client_, rpc::CoordinatorClient::Create(address, StopRequested));
  RETURN_IF_ERROR(cluster->has_coordinator() ? cluster->AwaitNodes(options) : absl::OkStatus());
  return cluster;
}

LocalCluster::~LocalCluster() {
  // Nodes go first, so that none finds its coordinator missing. What is slow to go is killed. A
  // guest's worker may have the job's state to hand over.
  const auto nodes = members_ | std::views::drop(has_coordinator() ? 1 : 0);
  for (const Member& node : nodes) node.process->Signal(SIGTERM);
  const Instant deadline = Now() + (has_coordinator() ? 3s : 35s);
  for (const Member& node : nodes) node.process->Wait(deadline - Now());
  // The other ranks have yet to see how the job ended.
  while (rank_ && has_coordinator() && client_ && Now() < deadline + 5s &&
         !client_->ListNodes().value_or(v1::ListNodesResponse()).nodes().empty()) {
    std::this_thread::sleep_for(50ms);
  }
  // The end of its input stops the coordinator, once it has called the job's webhook.
  if (has_coordinator() && !members_.empty() &&
      !Environment(coordinator::kWebhooksVariable).empty()) {
    shutdown(members_[0].process->channel().get(), SHUT_WR);
    members_[0].process->Wait(15s);
  }
}

absl::Status LocalCluster::Revive(int64_t workers) {
  for (const Member& member : members_) {
    if (member.role == "worker" && !member.process->Wait(0s)) --workers;
  }
  for (Member& member : members_) {
    const std::optional<std::string> ending = member.process->Wait(0s);
    if (!ending || (member.role == "worker" && workers-- <= 0)) continue;
    const std::string loss = absl::StrCat("a ", member.role, " process ", *ending);
    std::erase_if(revivals_, [](Instant time) { return Now() - time > 60s; });
    if (revivals_.size() >= members_.size() + 10) return absl::AbortedError(loss + ", yet again");
    revivals_.push_back(Now());
    PrintError(loss + "; starting another");
    RETURN_IF_ERROR(Launch(member));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::cli
