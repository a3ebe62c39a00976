#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/progress.h"
#include "rpc/s3/client.h"

namespace lockstep::cli {

// Keeps a run's prefix the same as a local folder, and remembers in a file what both last had. It
// deletes only objects that have been in the folder. Not thread-safe.
class FolderSync {
 public:
  FolderSync(S3Url prefix, Path folder, Path record);

  // Of this folder, for as long as its record lasts.
  const std::string& id() const { return id_; }

  // Fetches what the folder lacks. What it has not sent yet stays, unless the objects have changed
  // meanwhile; the caller may know that nobody else has changed them.
  absl::Status Pull(const rpc::s3::Client& client, bool is_untouched,
                    const data::Progress& progress);

  // Sends the folder as it was at one moment, and deletes only once the new files are there.
  // It calls `check` before each change. Curves, which grow all the time, go only `with_curves`.
  absl::Status Push(const rpc::s3::Client& client, bool with_curves,
                    const std::function<absl::Status()>& check);

  // A request that was given up may have arrived after a later one. The next Push repairs that.
  absl::Status NoteLateWrites(const rpc::s3::Client& client);

 private:
  struct Synced {
    std::string etag;
    // Of the local file. Empty if that is still to be sent.
    std::string stamp;
  };

  struct Change {
    std::string name;
    // Closed for a deletion.
    Descriptor file;
    std::string stamp;
    int64_t bytes = 0;
  };

  using Objects = std::map<std::string, rpc::s3::Object>;

  absl::StatusOr<Objects> ListObjects(const rpc::s3::Client& client) const;
  // The folder's files, with their stamps.
  std::map<std::string, std::string> Scan() const;
  bool Matches(const Objects& objects) const;
  void NoteDifferences(const Objects& objects);
  absl::Status Fetch(const rpc::s3::Client& client, const rpc::s3::Object& object,
                     const data::Progress& progress);
  absl::StatusOr<std::vector<Change>> FindChanges(bool with_curves) const;
  bool IsStored(const std::string& name) const;
  // New files, then deletions, and last the summary that names them.
  int OrderOf(const Change& change) const;
  // A prefix needs a summary to count as a run's, even if the upload is cut off. This one claims no
  // results.
  absl::Status SendProvisionalSummary(const rpc::s3::Client& client, const Change& summary);
  absl::Status Save() const;

  const S3Url prefix_;
  const Path folder_;
  const Path record_;
  std::string id_;
  std::map<std::string, Synced> synced_;
};

}  // namespace lockstep::cli
