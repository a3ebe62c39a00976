#pragma once

#include <string>

#include "data/fetch/http.h"

namespace lockstep::data {

// Whether the user has said to use only the cache.
bool IsOffline();

// One revision of a model on the Hugging Face hub. It has the cache and the variables of the hub's
// own clients.
class HubRepository {
 public:
  // `name` is "OWNER/NAME", perhaps with "@REVISION".
  static absl::StatusOr<HubRepository> Named(const std::string& name);

  // "OWNER/NAME@COMMIT", once a file has been fetched.
  std::string source() const { return id_ + "@" + commit_; }
  Path Cached(const std::string& file) const { return folder_ / "snapshots" / commit_ / file; }

  // Asks only for what the cache knows nothing of. All files come from the first one's commit.
  // NOT_FOUND if the repository lacks it.
  absl::Status Fetch(const std::string& file, const Progress& progress);

 private:
  HubRepository(std::string id, std::string revision);

  Path AbsenceMark(const std::string& file) const { return folder_ / ".no_exist" / commit_ / file; }
  HttpRequest RequestFor(const std::string& file) const;
  absl::Status LinkIntoSnapshot(const std::string& file, const Path& blob,
                                const std::string& commit);

  std::string id_;
  std::string revision_;
  Path folder_;
  std::string commit_;
};

}  // namespace lockstep::data
