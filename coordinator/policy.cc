#include "coordinator/policy.h"

#include <algorithm>

#include "base/text.h"
#include "job/recipe.h"

namespace lockstep::coordinator {

std::vector<Verdict> Schedule(std::span<const v1::JobSpec* const> queue, Capacity capacity) {
  std::vector<Verdict> verdicts;
  bool held_back = false;
  for (const v1::JobSpec* spec : queue) {
    Verdict& verdict = verdicts.emplace_back();
    const int64_t shards = job::ShardsInBatch(*spec);
    const int64_t fewest = std::min<int64_t>(spec->workers().min(), shards);
    int64_t most = std::min<int64_t>(spec->workers().max(), shards);
    const int64_t servers = spec->sync().servers();
    const bool asks_for_servers = spec->sync().kind() == "parameter_server";
    const auto lacks = [](int64_t wanted, std::string_view noun, int64_t present) {
      return absl::StrCat(Count(wanted, noun), "; the cluster has ", present);
    };

    if (capacity.workers < fewest) {
      verdict.why = lacks(fewest, "worker", capacity.workers);
    } else if (capacity.servers < servers && (asks_for_servers || fewest > 1)) {
      verdict.why = lacks(servers, "parameter server", capacity.servers);
    } else if (capacity.idle_workers < fewest) {
      verdict.why = Count(fewest, "idle worker");
      held_back = true;
    } else if (held_back) {
      verdict.why = "an earlier job to start";
    } else {
      if (most < spec->workers().max()) {
        verdict.why =
            absl::StrCat("a batch has ", Count(shards, "shard"), ", so the job can use no ",
                         "more workers than that; a smaller shard_size would allow more");
      }
      if (capacity.servers < servers && std::min(most, capacity.idle_workers) > 1) {
        verdict.why =
            "more workers would need " + lacks(servers, "parameter server", capacity.servers);
        most = 1;
      }
      verdict.workers = std::min(most, capacity.idle_workers);
      verdict.servers = asks_for_servers || verdict.workers > 1 ? servers : 0;
      capacity.idle_workers -= verdict.workers;
    }
  }
  return verdicts;
}

}  // namespace lockstep::coordinator
