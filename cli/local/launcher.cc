#include "cli/local/launcher.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

namespace lockstep::cli {
namespace {

constexpr int kMaxRanks = 4096;

// The number that the first of these variables to be set starts with, as "2(x3)" does with 2.
absl::StatusOr<std::optional<int>> Number(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string text = Environment(name);
    if (text.empty()) continue;
    if (int number = 0;
        absl::SimpleAtoi(text.substr(0, text.find_first_of("(,")), &number) && number >= 0)
      return number;
    return BadInput(name, ": expected a whole number, but found ", Quoted(text));
  }
  return std::nullopt;
}

absl::StatusOr<rpc::Address> FindRendezvous(const std::string& url) {
  if (!url.empty() && url != "env://")
    return At("--dist-url", rpc::Address::Parse(absl::StripPrefix(url, "tcp://")));
  rpc::Address rendezvous = {Environment("MASTER_ADDR")};
  if (rendezvous.host.empty()) rendezvous.host = FirstSlurmHost(Environment("SLURM_STEP_NODELIST"));
  ASSIGN_OR_RETURN(const std::optional<int> port, Number({"MASTER_PORT"}));
  ASSIGN_OR_RETURN(const std::optional<int> job, Number({"SLURM_JOB_ID"}));
  ASSIGN_OR_RETURN(const std::optional<int> step, Number({"SLURM_STEP_ID"}));
  if (rendezvous.host.empty() || !(port || job)) {
    return BadInput("several ranks need --dist-url HOST:PORT, or MASTER_ADDR and MASTER_PORT");
  }
  // torchrun listens on its port itself. Slurm's jobs each get another, below the ephemeral ones.
  rendezvous.port = port ? *port + int{Environment("TORCHELASTIC_USE_AGENT_STORE") == "True"}
                         : 20'000 + (*job % 10'000 * 7 + step.value_or(0) % 10'000) % 10'000;
  return At("MASTER_PORT", rpc::Address::Parse(rendezvous.ToString()));
}

}  // namespace

absl::StatusOr<std::optional<Rank>> FindRank(const RankFlags& flags) {
  // A batch script has SLURM_NTASKS too, though it runs alone.
  ASSIGN_OR_RETURN(
      const std::optional<int> count,
      flags.world_size ? flags.world_size : Number({"WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}));
  if (!count && (flags.rank || !flags.dist_url.empty()))
    return BadInput("--rank and --dist-url need --world-size");
  if (count.value_or(1) == 1 && flags.rank.value_or(0) == 0) return std::nullopt;
  ASSIGN_OR_RETURN(const std::optional<int> number,
                   flags.rank ? flags.rank : Number({"RANK", "SLURM_PROCID"}));
  if (*count > kMaxRanks)
    return BadInput("the world size is ", *count, ", and the limit is ", kMaxRanks);
  if (!number || *number < 0 || *number >= *count) {
    return BadInput("a world size of ", *count, " needs a --rank, or RANK, from 0 to ", *count - 1);
  }
  Rank rank = {*number, *count};
  ASSIGN_OR_RETURN(rank.rendezvous, FindRendezvous(flags.dist_url));
  if (rank.rendezvous.port == 0) return BadInput("the ranks need a port other than 0 to meet at");

  ASSIGN_OR_RETURN(const std::optional<int> place, Number({"LOCAL_RANK", "SLURM_LOCALID"}));
  ASSIGN_OR_RETURN(const std::optional<int> sharers,
                   Number({"LOCAL_WORLD_SIZE", "SLURM_STEP_TASKS_PER_NODE"}));
  ASSIGN_OR_RETURN(const std::optional<int> own_cores, Number({"SLURM_CPUS_PER_TASK"}));
  ASSIGN_OR_RETURN(const std::optional<int> all_cores, Number({"SLURM_CPUS_ON_NODE"}));
  rank.on_machine = place.value_or(rank.number);
  const int share = all_cores.value_or(AvailableCores()) / std::max(1, sharers.value_or(1));
  rank.cores = std::clamp(own_cores.value_or(share), 1, AvailableCores());
  return rank;
}

std::string SlurmRunName() {
  const std::string job = Environment("SLURM_JOB_ID");
  return job.empty() ? "" : "slurm-" + job;
}

std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    const size_t plain = std::min(list.find_first_of("[,"), list.size());
    host += list.substr(0, plain);
    list.remove_prefix(plain);
    if (!absl::ConsumePrefix(&list, "[")) continue;
    host += list.substr(0, list.find_first_of("-,]"));
    list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
  }
  return host;
}

}  // namespace lockstep::cli
