#include "data/file_hasher.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "base/clock.h"
#include "base/sha256.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kFirstLine = "lockstep hashes 1\n";
constexpr int64_t kOpeningCost = 16 << 10;
// Less is as quick to hash again.
constexpr int64_t kWorthSaving = 16 << 20;
// They mostly wait for the disk.
constexpr int kThreads = 8;

Digest Shortened(Sha256& hash) {
  Digest digest;
  std::copy_n(hash.FinishBytes().begin(), digest.size(), digest.begin());
  return digest;
}

Digest KeyOf(const Extent& it) {
  return DigestOf(absl::StrCat(it.offset, " ", it.bytes, " ", it.stamp.bytes, " ",
                               it.stamp.modified_nanoseconds, " ", it.stamp.changed_nanoseconds,
                               " ", it.file.native()));
}

// A file that was written within a tick of its file system's clock could change again and keep
// its stamp.
bool HasSettled(const FileStamp& stamp, double read_at) {
  return static_cast<double>(stamp.changed_nanoseconds) * 1e-9 < read_at - 2;
}

absl::StatusOr<Digest> HashExtent(const Extent& extent,
                                  const std::function<bool(int64_t)>& on_read) {
  const absl::StatusOr<Descriptor> file = OpenForReading(extent.file);
  RETURN_IF_ERROR(AsBadInput(file.status()));
  ASSIGN_OR_RETURN(const Digest digest,
                   At(extent.file.string(), DigestOf(*file, extent.offset, extent.bytes, on_read)));
  const FileStamp now = file->Stamp();
  if (now.bytes == extent.stamp.bytes &&
      now.modified_nanoseconds == extent.stamp.modified_nanoseconds)
    return digest;
  return BadInput(extent.file.string(), ": has changed since the job began");
}

void RemoveUnusedCaches(const Path& folder) {
  std::error_code error;
  for (const Path& file : Entries(folder)) {
    const auto age = std::filesystem::file_time_type::clock::now() -
                     std::filesystem::last_write_time(file, error);
    if (!error && age > std::chrono::days(90)) RemoveFile(file);
  }
}

}  // namespace

Digest DigestOf(std::string_view bytes) { return Shortened(Sha256().Add(bytes)); }

absl::StatusOr<Digest> DigestOf(const Descriptor& file, int64_t offset, int64_t bytes,
                                const std::function<bool(int64_t)>& on_read) {
  constexpr int64_t kChunk = 1 << 20;
  Sha256 hash;
  for (int64_t done = 0; done < bytes; done += kChunk) {
    ASSIGN_OR_RETURN(const std::string chunk,
                     file.ReadAt(offset + done, std::min(kChunk, bytes - done)));
    hash.Add(chunk);
    if (on_read && !on_read(std::ssize(chunk))) return absl::CancelledError("stopped");
  }
  return Shortened(hash);
}

FileHasher::FileHasher(std::string_view name, Progress progress)
    : file_(CacheFolder() / "hashes" / Sha256().Add(name).Finish().substr(0, 32)),
      progress_(std::move(progress)) {
  const std::string saved = ReadFile(file_, int64_t{1} << 32).value_or("");
  if (!saved.starts_with(kFirstLine)) return;
  known_.resize((saved.size() - kFirstLine.size()) / sizeof(Record));
  saved.copy(reinterpret_cast<char*>(known_.data()), known_.size() * sizeof(Record),
             kFirstLine.size());
  in_use_.resize(known_.size());
  std::error_code ignored;
  std::filesystem::last_write_time(file_, std::filesystem::file_time_type::clock::now(), ignored);
}

absl::StatusOr<std::vector<Digest>> FileHasher::Hash(
    int64_t count, const std::function<Extent(int64_t)>& extent_of) {
  std::vector<Digest> digests(count);
  std::vector<int64_t> unknown;
  int64_t bytes = 0;
  for (int64_t index = 0; index < count; ++index) {
    const Extent extent = extent_of(index);
    const Digest key = KeyOf(extent);
    const auto record = std::ranges::lower_bound(known_, key, {}, &Record::key);
    if (record != known_.end() && record->key == key) {
      digests[index] = record->contents;
      in_use_[record - known_.begin()] = true;
    } else {
      unknown.push_back(index);
      bytes += extent.bytes;
    }
  }
  const double started = UnixSeconds();
  const absl::Status status = Read(unknown, bytes, extent_of, digests);
  for (const int64_t index : unknown) {
    const Extent extent = extent_of(index);
    if (digests[index] == Digest() || !HasSettled(extent.stamp, started)) continue;
    fresh_.push_back({KeyOf(extent), digests[index]});
    work_ += extent.bytes + kOpeningCost;
  }
  RETURN_IF_ERROR(status);
  return digests;
}

absl::Status FileHasher::Read(const std::vector<int64_t>& indices, int64_t bytes,
                              const std::function<Extent(int64_t)>& extent_of,
                              std::vector<Digest>& digests) {
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::atomic<bool> stopped = false;
  const std::function<bool(int64_t)> on_read = [&](int64_t count) {
    done += count;
    return !stopped;
  };
  const auto work = [&]() -> absl::Status {
    for (size_t at = next++; at < indices.size(); at = next++) {
      const absl::StatusOr<Digest> digest = HashExtent(extent_of(indices[at]), on_read);
      if (!digest.ok()) next = indices.size();
      ASSIGN_OR_RETURN(digests[indices[at]], digest);
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> threads(std::min<size_t>(kThreads, indices.size()));
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  absl::Status status;
  for (auto& thread : threads) {
    while (thread.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (!progress_("hashing the data", done, bytes)) stopped = true;
    }
    status.Update(thread.get());
  }
  return status;
}

void FileHasher::Save(bool complete) {
  if (work_ < kWorthSaving || !CreatePrivateFolder(file_.parent_path()).ok()) return;
  for (size_t i = 0; i < known_.size(); ++i) {
    if (in_use_[i] || !complete) fresh_.push_back(known_[i]);
  }
  std::ranges::sort(fresh_, {}, &Record::key);
  RemoveUnusedCaches(file_.parent_path());
  // Without it, the next start is only slower.
  WriteFileAtomically(
      file_, absl::StrCat(kFirstLine, std::string_view(reinterpret_cast<const char*>(fresh_.data()),
                                                       fresh_.size() * sizeof(Record))))
      .IgnoreError();
}

}  // namespace lockstep::data
