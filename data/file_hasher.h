#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "data/progress.h"

namespace lockstep::data {

// The first half of a SHA-256.
using Digest = std::array<uint8_t, 16>;

Digest DigestOf(std::string_view bytes);
absl::StatusOr<Digest> DigestOf(const Descriptor& file, int64_t offset, int64_t bytes,
                                const std::function<bool(int64_t)>& on_read = nullptr);

// A part of a file, as it was when the data was opened.
struct Extent {
  Path file;
  int64_t offset;
  int64_t bytes;
  FileStamp stamp;
};

// Hashes the files of one data set. The user's cache remembers each hash by the file's name, size
// and times, so that only what has changed is read again.
class FileHasher {
 public:
  // `name` tells the data set from others.
  FileHasher(std::string_view name, Progress progress);

  // `extent_of` is called from several threads.
  absl::StatusOr<std::vector<Digest>> Hash(int64_t count,
                                           const std::function<Extent(int64_t)>& extent_of);

  // If all of the data has been hashed, it forgets the files that the data no longer has.
  void Save(bool complete);

 private:
  struct Record {
    Digest key;
    Digest contents;
  };

  absl::Status Read(const std::vector<int64_t>& indices, int64_t bytes,
                    const std::function<Extent(int64_t)>& extent_of, std::vector<Digest>& digests);

  const Path file_;
  const Progress progress_;
  // Sorted by key.
  std::vector<Record> known_;
  std::vector<bool> in_use_;
  std::vector<Record> fresh_;
  // In bytes, with an allowance for opening each file.
  int64_t work_ = 0;
};

}  // namespace lockstep::data
