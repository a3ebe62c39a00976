#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "data/stable_file.h"
#include "lockstep/v1/program.pb.h"
#include "ops/core/microbatch.h"

namespace lockstep::data {

inline constexpr char kRecordsFile[] = "records.json";

// One split of samples with named fields, which are read from their files when they are needed.
// v1::Records has the format. Thread-safe, once it is hashed.
class RecordSet {
 public:
  static absl::StatusOr<v1::Records> ReadManifest(const Path& folder);
  static absl::StatusOr<std::shared_ptr<RecordSet>> Open(const Path& folder,
                                                         const v1::Records& manifest,
                                                         const std::string& split, int64_t samples);

  int64_t size() const { return size_; }
  const Path& folder() const { return folder_; }
  const ops::Schema& schema() const { return schema_; }
  // No batch is padded beyond these.
  ops::Lengths longest() const;

  // What a batch of these samples is padded to.
  ops::Lengths LengthsOf(std::span<const int64_t> indices) const;
  // One field of one sample, as float32 or int32, and padded to fill `to`.
  absl::Status Read(size_t field, int64_t index, std::span<float> to) const;

  // Adds every byte that decides its samples.
  absl::Status Hash(FileHasher& files, Sha256& hash);

 private:
  absl::Status ReadEnds(const Path& file, int32_t longest);
  // Of the field's leading axis if that varies, and otherwise in samples.
  Range RowsOf(size_t field, int64_t index) const;
  int64_t RowBytes(size_t field) const;

  Path folder_;
  v1::Records manifest_;
  ops::Schema schema_;
  int64_t size_ = 0;
  // The fields' files, and then those of the lengths.
  std::deque<StableFile> files_;
  // For each varying length, where each sample starts, and then the end of the last.
  std::vector<std::vector<int64_t>> starts_;
};

}  // namespace lockstep::data
