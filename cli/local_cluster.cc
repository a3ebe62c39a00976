#include "cli/local_cluster.h"

#include <cstdlib>
#include <ranges>
#include <utility>

#include "base/sha256.h"
#include "base/signals.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "rpc/channel.h"

namespace lockstep::cli {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

constexpr auto kStartTimeout = 120s;

}  // namespace

absl::Status LocalCluster::Launch(Member& member) const {
  std::vector<std::string> arguments = {"lockstep", member.role, "--quiet", "--json"};
  arguments.insert(arguments.end(), member.flags.begin(), member.flags.end());
  ASSIGN_OR_RETURN(member.process,
                   ChildProcess::Start({.arguments = std::move(arguments),
                                        .environment = {"TMPDIR=" + folder_.path().string()},
                                        .signal_when_orphaned = SIGTERM}));
  return absl::OkStatus();
}

absl::Status LocalCluster::Add(const std::string& role, std::vector<std::string> flags) {
  Member member = {role, std::move(flags)};
  RETURN_IF_ERROR(Launch(member));
  members_.push_back(std::move(member));
  return absl::OkStatus();
}

absl::StatusOr<std::string> LocalCluster::StartCoordinator(const Options& options) {
  RETURN_IF_ERROR(Add("coordinator", {"--listen=127.0.0.1:0", "--http=" + options.http,
                                      absl::StrCat("--first-id=", options.job_id), "--temporary",
                                      "--state=" + folder_.path().string()}));
  std::string line;
  for (const Instant deadline = Now() + kStartTimeout; !line.ends_with('\n') && Now() < deadline;) {
    const absl::StatusOr<std::string> output = members_[0].process->Read(deadline - Now());
    if (!output.ok()) break;
    line += *output;
  }
  std::string address = GrpcAddressIn(line);
  if (address.empty()) return absl::InternalError("the coordinator did not start");
  // Where the nodes will look for its successor.
  members_[0].flags[0] = "--listen=" + address;
  return address;
}

absl::Status LocalCluster::AwaitNodes(const Options& options) {
  for (const Instant deadline = Now() + kStartTimeout; Now() < deadline;) {
    for (const Member& member : members_) {
      const std::optional<std::string> ending = member.process->Wait(0s);
      if (ending) return absl::AbortedError(absl::StrCat("a ", member.role, " process ", *ending));
    }
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client_->ListNodes());
    if (list.nodes_size() == options.workers + options.servers) return absl::OkStatus();
    if (WaitForStop(5ms)) return absl::CancelledError("stopped");
  }
  return absl::DeadlineExceededError("the workers did not start within two minutes");
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const Options& options) {
  setenv(rpc::kTokenVariable, UnguessableId().c_str(), /*replace=*/1);
  ASSIGN_OR_RETURN(TemporaryFolder folder, TemporaryFolder::Create());
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(std::move(folder)));
  ASSIGN_OR_RETURN(const std::string address, cluster->StartCoordinator(options));

  std::vector<std::string> arguments = {"--coordinator=" + address};
  for (int i = 0; i < options.servers; ++i) {
    RETURN_IF_ERROR(cluster->Add("server", arguments));
  }
  arguments.push_back(absl::StrCat("--threads=", options.threads));
  for (const std::string& root : options.data_roots) arguments.push_back("--data-root=" + root);
  for (int i = 0; i < options.workers; ++i) {
    std::vector<std::string> own = arguments;
    own.push_back("--gpus=" + options.gpus[i % options.gpus.size()]);
    RETURN_IF_ERROR(cluster->Add("worker", std::move(own)));
  }
  ASSIGN_OR_RETURN(cluster->client_, rpc::CoordinatorClient::Create(address, StopRequested));
  RETURN_IF_ERROR(cluster->AwaitNodes(options));
  return cluster;
}

LocalCluster::~LocalCluster() {
  // Nodes go first, so that none finds its coordinator missing. What is slow to go is killed.
  const auto nodes = members_ | std::views::drop(1);
  for (const Member& node : nodes) node.process->Signal(SIGTERM);
  const Instant deadline = Now() + 3s;
  for (const Member& node : nodes) node.process->Wait(deadline - Now());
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
