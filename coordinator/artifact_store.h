#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace lockstep::coordinator {

inline constexpr int64_t kMaxArtifactBytes = int64_t{1} << 40;

// Files that never change, each named by its SHA-256. Only Read may wait for a network, since the
// rest is called under the cluster's lock. Thread-safe.
class ArtifactStore {
 public:
  class Writer {
   public:
    virtual ~Writer() = default;
    virtual absl::Status Append(std::string_view bytes) = 0;
    // Stores the file durably if it has this hash. A writer dropped before then leaves nothing.
    virtual absl::Status Commit(const std::string& sha256) = 0;
  };

  virtual ~ArtifactStore() = default;

  virtual absl::StatusOr<std::unique_ptr<Writer>> NewWriter() = 0;
  virtual bool Contains(const std::string& sha256) const = 0;
  // Makes it as new. False if there is none.
  virtual bool Touch(const std::string& sha256) = 0;
  // When it was last stored or touched, in seconds since 1970.
  virtual double TimeOf(const std::string& sha256) const = 0;
  virtual std::vector<std::string> List() const = 0;
  // Those who are reading it can finish.
  virtual void Remove(const std::string& sha256) = 0;
  // Passes the file to `on_chunk` piece by piece, until that fails. While it waits, it passes an
  // empty piece every second.
  virtual absl::Status Read(const std::string& sha256,
                            const std::function<absl::Status(std::string)>& on_chunk) const = 0;
};

absl::StatusOr<std::unique_ptr<ArtifactStore>> OpenArtifactFolder(const Path& folder);

}  // namespace lockstep::coordinator
