#include "job/result_keys.h"

#include "job/recipe.h"

namespace lockstep::job {

std::vector<std::string_view> NotInResult(const v1::JobSpec& a, const v1::JobSpec& b) {
  std::vector<std::string_view> keys = {
      "project",     "name",           "tags",          "webhook",
      "share_with",  "priority",       "max_seconds",   "log",
      "checkpoint",  "profile",        "spot_checks",   "sync.servers",
      "sync.zero",   "workers.labels", "workers.gpu",   "data.threads",
      "data.tokens", "data.table",     "data.pictures", "model.allow_folded_batch_norm"};
  // A job that records no order has the tree.
  if (a.sync().order() != "chain" && b.sync().order() != "chain") keys.emplace_back("sync.order");
  // Evaluations decide when such a job ends.
  if (!a.has_early_stopping() && !b.has_early_stopping())
    keys.insert(keys.end(), {"eval", "metrics"});
  // Without the guarantee, each worker rounds, compresses, adds or steps on its own.
  if (WhyNotReproducible(a).empty() || WhyNotReproducible(b).empty())
    keys.insert(keys.end(), {"workers", "sync.kind"});
  return keys;
}

}  // namespace lockstep::job
