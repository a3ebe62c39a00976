#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "history/job_store.h"

namespace lockstep::cli {
namespace {

constexpr int kMaxPasses = 3;

// A coordinator that has lost its state, or another cluster's, must not replace the only copy.
absl::StatusOr<bool> DescendsFrom(const history::JobStore& fresh, const Path& file) {
  ASSIGN_OR_RETURN(const auto earlier, history::JobStore::Open(file));
  ASSIGN_OR_RETURN(const int64_t next_then, earlier.NextId());
  ASSIGN_OR_RETURN(const int64_t next_now, fresh.NextId());
  if (next_now < next_then) return false;
  // Whatever it still has of the jobs of that time must be those jobs.
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> kept, fresh.UpTo(next_then - 1, 1));
  if (kept.empty()) return true;
  const absl::StatusOr<v1::JobRecord> then = earlier.Find(kept[0].job().id());
  return then.ok() && then->job().submitted_at() == kept[0].job().submitted_at();
}

absl::StatusOr<std::vector<std::string>> ArtifactsFor(const Path& fresh, const Path& earlier) {
  ASSIGN_OR_RETURN(const auto store, history::JobStore::Open(fresh));
  ASSIGN_OR_RETURN(const bool descends, Exists(earlier) ? DescendsFrom(store, earlier) : true);
  if (descends) return store.Artifacts();
  return BadInput(earlier.parent_path().string(),
                  " has jobs that this coordinator never had; give a new folder");
}

// Returns how many of them the coordinator does not have.
absl::StatusOr<int64_t> CopyArtifacts(const rpc::CoordinatorClient& client,
                                      const std::vector<std::string>& needed, const Path& to) {
  int64_t missing = 0;
  for (const std::string& sha256 : needed) {
    if (Exists(to / sha256)) continue;
    const absl::Status status = client.Download(sha256, to / sha256);
    const bool lost = absl::IsNotFound(status) || absl::IsDataLoss(status);
    RETURN_IF_ERROR(lost ? absl::OkStatus() : status);
    missing += int{lost};
  }
  return missing;
}

}  // namespace

Result BackUp(const ClientOptions& options, const std::string& out) {
  umask(077);
  const Path folder = out;
  const Path mark = folder / "backup";
  if (!Exists(mark) && !Entries(folder).empty()) {
    return BadInput(out, " is not empty, and is no backup that is still as it was written");
  }
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(std::string copy, client.BackUp());
  RETURN_IF_ERROR(AsBadInput(CreatePrivateFolder(folder)));
  ASSIGN_OR_RETURN(const Descriptor lock, LockFile(mark));
  RETURN_IF_ERROR(CreateFolders(folder / "artifacts"));

  // The earlier database stays until all that the new one needs is here.
  const Path fresh = folder / "jobs.new.db";
  std::vector<std::string> needed;
  int64_t missing = 0;
  for (int pass = 1;; ++pass) {
    RETURN_IF_ERROR(client.Download(copy, fresh));
    ASSIGN_OR_RETURN(needed, ArtifactsFor(fresh, folder / "jobs.db"));
    ASSIGN_OR_RETURN(missing, CopyArtifacts(client, needed, folder / "artifacts"));
    if (missing == 0 || pass == kMaxPasses) break;
    // Their jobs may have been deleted meanwhile.
    ASSIGN_OR_RETURN(copy, client.BackUp());
  }
  RETURN_IF_ERROR(RenameDurably(fresh, folder / "jobs.db"));
  if (missing > 0) {
    return absl::DataLossError(absl::StrCat(out, " has the database, but lacks ", missing,
                                            " of its ", Count(std::ssize(needed), "artifact"),
                                            ", which the coordinator has lost or just deleted"));
  }
  std::ranges::sort(needed);
  for (const Path& file : Entries(folder / "artifacts")) {
    if (!std::ranges::binary_search(needed, file.filename().string())) RemoveFile(file);
  }
  Print(options.json
            ? FieldJson("folder", out)
            : absl::StrCat(out, " has the database and ", Count(std::ssize(needed), "artifact"),
                           "; to restore them, give it to a coordinator as --state"));
  return Exit::kDone;
}

}  // namespace lockstep::cli
