#include "data/fetch/s3_mirror.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "base/sha256.h"
#include "base/text.h"
#include "data/fetch/s3_cache.h"
#include "rpc/s3/client.h"
#include "rpc/s3/parts.h"

namespace lockstep::data {
namespace {

namespace s3 = rpc::s3;

constexpr int64_t kMaxMirroredObjects = 20'000'000;

struct HeldCopies {
  static HeldCopies& Get() {
    static auto* const copies = new HeldCopies();
    return *copies;
  }

  std::mutex mutex;
  std::vector<Descriptor> holds;
  std::map<std::string, Path> whole_by_url;
  std::map<std::string, std::string> url_by_path;
};

// What a URL stands for at one time. A lone object has no name.
struct Contents {
  std::vector<s3::Object> objects;
  int64_t bytes = 0;
};

// Some tools mark a folder with an empty object of its name.
void DropFolderMarks(std::vector<s3::Object>& objects) {
  std::set<std::string> folders;
  for (const s3::Object& object : objects) {
    for (size_t at = 0; (at = object.name.find('/', at + 1)) != std::string::npos;)
      folders.insert(object.name.substr(0, at));
  }
  std::erase_if(objects,
                [&](const s3::Object& it) { return it.bytes == 0 && folders.contains(it.name); });
}

absl::StatusOr<Contents> ListContents(const s3::Client& client, const S3Url& url,
                                      const MirrorOptions& options) {
  ASSIGN_OR_RETURN(const int64_t limit, S3CacheLimit());
  Contents contents;
  RETURN_IF_ERROR(client.List(url, [&](s3::Object object) {
    const std::string& name = object.name;
    if (name.empty() || name.ends_with('/') || (options.wanted && !options.wanted(name)))
      return absl::OkStatus();
    if (!IsPlainKey(name))
      return BadInput(url.ToString(), ": has ", Quoted(name), ", which cannot be a file's name");
    if (name.starts_with('.') || absl::StrContains(name, "/.")) return absl::OkStatus();
    contents.bytes += std::min(object.bytes, limit + 1);
    contents.objects.push_back(std::move(object));
    if (contents.bytes > limit) {
      return BadInput(url.ToString(), ": is over the cache's limit of ", FormatBytes(limit),
                      "; raise LOCKSTEP_S3_CACHE_GIB");
    }
    if (std::ssize(contents.objects) <= kMaxMirroredObjects) return absl::OkStatus();
    return BadInput(url.ToString(), ": is over the limit of ",
                    Count(kMaxMirroredObjects, "object"));
  }));
  DropFolderMarks(contents.objects);
  return contents;
}

absl::StatusOr<Contents> FindContents(const s3::Client& client, const S3Url& url,
                                      const MirrorOptions& options) {
  absl::StatusOr<s3::Object> lone = absl::NotFoundError("");
  if (!url.key.empty()) lone = client.Head(url);
  if (lone.ok() && lone->bytes > 0) return Contents{{*lone}, lone->bytes};
  if (absl::IsUnavailable(lone.status()) || absl::IsCancelled(lone.status())) return lone.status();
  // A HEAD is refused without a reason, and also where only the listing is allowed.
  ASSIGN_OR_RETURN(Contents contents, ListContents(client, url, options));
  if (!contents.objects.empty()) {
    if (options.must_be_object) return BadInput(url.ToString(), ": is a prefix, not an object");
    return contents;
  }
  if (lone.ok()) return Contents{{*lone}};
  if (!absl::IsNotFound(lone.status())) return lone.status();
  return BadInput(url.ToString(),
                  options.wanted ? " is not a run's folder" : ": has no object at it or under it");
}

absl::Status DownloadObject(const s3::Client& client, const S3Url& url, const s3::Object& object,
                            const Path& file, std::atomic<int64_t>& done) {
  std::error_code error;
  // An earlier process has got this far.
  if (std::cmp_equal(std::filesystem::file_size(file, error), object.bytes)) {
    done += object.bytes;
    return absl::OkStatus();
  }
  std::filesystem::create_directories(file.parent_path(), error);
  const Descriptor out(open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (out.get() < 0) return ErrnoStatus("cannot write " + Printable(file.string()));
  int64_t due = object.bytes;
  const auto changed = [&] {
    return absl::AbortedError(url.ToString() + ": has changed its size");
  };
  RETURN_IF_ERROR(client.Get(url, object.etag, [&](std::string_view bytes) {
    due -= std::ssize(bytes);
    done += std::ssize(bytes);
    return due < 0 ? changed() : At(CacheFolder().string(), out.WriteAll(bytes));
  }));
  return due == 0 ? absl::OkStatus() : changed();
}

// Another process may be filling it, which is worth waiting for as long as a large download takes.
absl::StatusOr<Descriptor> LockForFilling(const Path& entry, const std::function<bool()>& stop) {
  for (const Instant deadline = Now() + std::chrono::hours(24);;) {
    absl::StatusOr<Descriptor> lock = LockFile(entry / "filling", 0.2);
    if (!absl::IsUnavailable(lock.status()) || Now() > deadline) return lock;
    if (stop()) return absl::CancelledError("stopped");
  }
}

absl::Status FillEntry(const s3::Client& client, const S3Url& url, Contents& contents,
                       const Path& entry, const Progress& progress) {
  std::atomic<int64_t> done = 0;
  std::mutex showing;
  s3::RetryPolicy policy = client.policy();
  policy.stop = [&, label = "downloading " + url.Name()] {
    const std::scoped_lock lock(showing);
    return !progress(label, done, contents.bytes);
  };
  ASSIGN_OR_RETURN(const Descriptor lock, LockForFilling(entry, policy.stop));
  if (Exists(entry / "whole")) return absl::OkStatus();
  // The files are not synced one by one, so they can be trusted only until the machine restarts.
  const std::string boot =
      ReadFile("/proc/sys/kernel/random/boot_id", 64).value_or(UnguessableId());
  const Path partial = entry / ("partial-" + boot.substr(0, 8));
  for (const Path& old : Entries(entry)) {
    if (std::error_code ignored; IsFolder(old) && old != partial)
      std::filesystem::remove_all(old, ignored);
  }
  // A running job's summary changes every few seconds, so the small files are taken at once.
  std::ranges::sort(contents.objects, {}, &s3::Object::bytes);
  const auto download = [&](int64_t index, const s3::RetryPolicy& own) {
    const s3::Object& object = contents.objects[index];
    const Path top = partial / url.Name();
    return object.name.empty() ? DownloadObject(client.With(own), url, object, top, done)
                               : DownloadObject(client.With(own), url.Child(object.name), object,
                                                top / object.name, done);
  };
  RETURN_IF_ERROR(s3::InParallel(std::ssize(contents.objects), 16, policy, download));
  if (syncfs(lock.get()) != 0) return ErrnoStatus(entry.string());
  return RenameDurably(partial, entry / "whole");
}

absl::StatusOr<Path> MirrorOnce(const s3::Client& client, const S3Url& url,
                                const MirrorOptions& options) {
  ASSIGN_OR_RETURN(Contents contents, FindContents(client, url, options));
  Sha256 name;
  name.Add(absl::StrCat("lockstep mirror 1\n", client.endpoint(), "\n", url.ToString(), "\n"));
  for (const s3::Object& it : contents.objects)
    name.Add(absl::StrCat(it.name.size(), " ", it.name, " ", it.bytes, " ", it.etag, "\n"));
  ASSIGN_OR_RETURN(S3CacheEntry entry,
                   At(url.ToString(), HoldS3CacheEntry(name.Finish().substr(0, 32),
                                                       std::max<int64_t>(1, contents.bytes))));
  Path copy = entry.folder / "whole" / url.Name();
  if (!Exists(copy)) {
    RETURN_IF_ERROR(FillEntry(client, url, contents, entry.folder, options.progress));
  }
  NameS3Copy(copy, url);
  HeldCopies& held = HeldCopies::Get();
  const std::scoped_lock lock(held.mutex);
  held.holds.push_back(std::move(entry.hold));
  if (!options.wanted) held.whole_by_url[url.ToString()] = copy;
  return copy;
}

}  // namespace

absl::StatusOr<Path> Mirror(const S3Url& url, const MirrorOptions& options) {
  if (std::optional<Path> held = HeldMirror(url)) return *std::move(held);
  ASSIGN_OR_RETURN(const s3::Client usual, s3::Client::Create());
  s3::RetryPolicy policy = usual.policy();
  policy.stop = [&] { return !options.progress(url.Name(), 0, 0); };
  policy.waits_for_server = options.waits_for_server;
  if (options.waits_for_server) policy.budget *= 15;
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Path> copy = MirrorOnce(usual.With(policy), url, options);
    const absl::Status& status = copy.status();
    if (absl::IsPermissionDenied(status)) return AsBadInput(status);
    if (!absl::IsAborted(status) && !absl::IsNotFound(status)) return copy;
    if (attempt == 3) {
      return absl::AbortedError(
          absl::StrCat(url.ToString(), ": keeps changing while it is read: ", status.message()));
    }
  }
}

std::optional<Path> HeldMirror(const S3Url& url) {
  HeldCopies& held = HeldCopies::Get();
  const std::scoped_lock lock(held.mutex);
  const auto found = held.whole_by_url.find(url.ToString());
  return found == held.whole_by_url.end() ? std::nullopt : std::optional(found->second);
}

absl::StatusOr<Path> LocalPath(const std::string& path, const MirrorOptions& options) {
  if (!S3Url::IsOne(path)) return Path(path);
  ASSIGN_OR_RETURN(const S3Url url, S3Url::Parse(path));
  return Mirror(url, options);
}

void NameS3Copy(const Path& copy, const S3Url& url) {
  HeldCopies& held = HeldCopies::Get();
  const std::scoped_lock lock(held.mutex);
  held.url_by_path[copy] = url.ToString();
}

std::string WithS3Names(std::string_view message) {
  HeldCopies& held = HeldCopies::Get();
  const std::scoped_lock lock(held.mutex);
  return absl::StrReplaceAll(message, held.url_by_path);
}

absl::Status WithS3Names(const absl::Status& status) {
  return {status.code(), WithS3Names(status.message())};
}

}  // namespace lockstep::data
