#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "data/splits.h"
#include "data/stable_file.h"
#include "lockstep/v1/job_spec.pb.h"
#include "lockstep/v1/program.pb.h"

// A folder of tokenised text has tokens.json, and three little-endian files for each split:
//
//   SPLIT-tokens.bin    A uint32 for each token. Its top bit is set if it is not to be learnt.
//   SPLIT-index.bin     A TokenSet::Entry for each sample, in 20 bytes.
//   SPLIT-origins.bin   A TokenSet::Origin for each sample.
namespace lockstep::data {

// In this machine's cache. An absolute path stands for itself.
Path TokensFolder(const std::string& name);

// The splits of data.tokens. If that has no validation set, a part of it is held out.
absl::StatusOr<Splits> OpenTokens(const v1::DataSpec& spec);

// Samples that are read from their files when they are needed, so that memory does not grow with
// them. Thread-safe, once it is hashed.
class TokenSet {
 public:
  struct Entry {
    // Among all the split's tokens.
    int64_t start;
    int32_t size;
    int32_t learnt;
    int32_t label;
  };
  struct Origin {
    // Among those of the split.
    int32_t file;
    // Or the number of a window of text.
    int32_t line;
  };
  static constexpr uint32_t kNotLearnt = 1U << 31;

  int64_t size() const;
  const Path& folder() const { return files_->folder; }
  const v1::Tokens& manifest() const { return *files_->manifest; }
  int32_t longest() const { return files_->split.longest(); }
  double mean_length() const;

  absl::StatusOr<Entry> EntryOf(int64_t index) const;
  absl::StatusOr<std::vector<uint32_t>> TokensOf(const Entry& entry) const;
  Origin OriginOf(int64_t index) const;
  // For people.
  std::string NameOf(int64_t index) const;

  // Adds every byte that decides its samples.
  absl::Status Hash(FileHasher& files, Sha256& hash);

 private:
  friend absl::StatusOr<Splits> OpenTokens(const v1::DataSpec& spec);

  struct Files {
    absl::Status Open(const std::string& name);

    Path folder;
    std::shared_ptr<const v1::Tokens> manifest;
    v1::Tokens::Split split;
    StableFile tokens;
    StableFile index;
    StableFile origins;
  };

  // Of a text, its last windows are held out. Records are cut into as many even blocks, and one of
  // each is.
  struct Holdout {
    int64_t samples = 0;
    uint64_t seed = 0;
    // Otherwise this set is the rest.
    bool is_this = false;
  };

  TokenSet(std::shared_ptr<Files> files, Holdout holdout)
      : files_(std::move(files)), holdout_(holdout) {}

  int64_t PlaceInFiles(int64_t index) const;

  std::shared_ptr<Files> files_;
  Holdout holdout_;
};

}  // namespace lockstep::data
