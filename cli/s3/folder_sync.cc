#include "cli/s3/folder_sync.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "base/text.h"
#include "cli/s3/inputs.h"

namespace lockstep::cli {
namespace {

constexpr char kSyncedSummary[] = "summary.json";

bool IsOfCurves(std::string_view name) { return name.starts_with("tensorboard/"); }

// Without the time of its last change, which every new link to it alters.
std::string SyncStamp(const struct stat& about) {
  return absl::StrCat(about.st_ino, " ", about.st_size, " ", StampOf(about).modified_nanoseconds);
}

void AddFiles(const Path& folder, const std::string& prefix,
              std::map<std::string, std::string>& stamps) {
  for (const Path& path : Entries(folder)) {
    const std::string name = path.filename();
    struct stat about = {};
    // What is being written is hidden.
    if (name.starts_with('.') || lstat(path.c_str(), &about) != 0) continue;
    if (S_ISDIR(about.st_mode)) AddFiles(path, absl::StrCat(prefix, name, "/"), stamps);
    if (S_ISREG(about.st_mode)) stamps[prefix + name] = SyncStamp(about);
  }
}

}  // namespace

FolderSync::FolderSync(S3Url prefix, Path folder, Path record)
    : prefix_(std::move(prefix)),
      folder_(std::move(folder)),
      record_(std::move(record)),
      id_(UnguessableId()) {
  // Without a record, the prefix is simply fetched again.
  try {
    const auto saved = nlohmann::json::parse(ReadFile(record_, 64 << 20).value_or(""));
    if (saved.at("format_version") != 1) return;
    for (const auto& [name, entry] : saved.at("files").items())
      synced_[name] = {entry.at("etag"), entry.at("stamp")};
    id_ = saved.at("id");
  } catch (const nlohmann::json::exception&) {
    synced_.clear();
  }
}

absl::Status FolderSync::Save() const {
  nlohmann::json files = nlohmann::json::object();
  for (const auto& [name, entry] : synced_)
    files[name] = {{"etag", entry.etag}, {"stamp", entry.stamp}};
  const nlohmann::json saved = {{"format_version", 1}, {"id", id_}, {"files", files}};
  return WriteFileAtomically(record_,
                             saved.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

absl::StatusOr<FolderSync::Objects> FolderSync::ListObjects(const rpc::s3::Client& client) const {
  Objects objects;
  RETURN_IF_ERROR(client.List(prefix_, [&](const rpc::s3::Object& object) {
    const std::string& name = object.name;
    const bool is_visible = IsPlainKey(name) && !absl::StrContains("/" + name, "/.");
    if (synced_.contains(name) || (is_visible && IsRunFile(name))) objects[name] = object;
    return absl::OkStatus();
  }));
  return objects;
}

std::map<std::string, std::string> FolderSync::Scan() const {
  std::map<std::string, std::string> stamps;
  AddFiles(folder_, "", stamps);
  return stamps;
}

bool FolderSync::Matches(const Objects& objects) const {
  return std::ranges::equal(objects, synced_, [](const auto& object, const auto& entry) {
    return object.first == entry.first && object.second.etag == entry.second.etag;
  });
}

void FolderSync::NoteDifferences(const Objects& objects) {
  std::erase_if(synced_, [&](const auto& entry) { return !objects.contains(entry.first); });
  for (auto& [name, entry] : synced_) {
    if (entry.etag != objects.at(name).etag) entry = {objects.at(name).etag};
  }
}

absl::Status FolderSync::NoteLateWrites(const rpc::s3::Client& client) {
  ASSIGN_OR_RETURN(const Objects objects, ListObjects(client));
  NoteDifferences(objects);
  return absl::OkStatus();
}

absl::Status FolderSync::Fetch(const rpc::s3::Client& client, const rpc::s3::Object& object,
                               const data::Progress& progress) {
  const Path path = folder_ / object.name;
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  PendingFile::SweepFolder(path.parent_path());
  RETURN_IF_ERROR(StreamFileAtomically(path, [&](const ByteSink& sink) {
    int64_t done = 0;
    return client.Get(prefix_.Child(object.name), object.etag, [&](std::string_view bytes) {
      progress("downloading " + Printable(object.name), done += std::ssize(bytes), object.bytes);
      return sink(bytes);
    });
  }));
  struct stat about = {};
  if (stat(path.c_str(), &about) != 0) return ErrnoStatus(path.string());
  synced_[object.name] = {object.etag, SyncStamp(about)};
  return absl::OkStatus();
}

absl::Status FolderSync::Pull(const rpc::s3::Client& client, bool is_untouched,
                              const data::Progress& progress) {
  RETURN_IF_ERROR(CreateFolders(folder_));
  ASSIGN_OR_RETURN(const Objects objects, ListObjects(client));
  const bool keeps_unsent = is_untouched || Matches(objects);
  NoteDifferences(objects);
  for (const auto& [name, stamp] : Scan()) {
    const auto known = synced_.find(name);
    if (!keeps_unsent && (known == synced_.end() || known->second.stamp != stamp))
      RemoveFile(folder_ / name);
  }
  const std::map<std::string, std::string> here = Scan();
  // A file that has gone from the cache is no reason to delete its object.
  std::erase_if(synced_, [&](const auto& entry) { return !here.contains(entry.first); });
  absl::Status status;
  for (const auto& [name, object] : objects) {
    if (here.contains(name)) {
      synced_.try_emplace(name, object.etag);
    } else if (status.ok() && !IsOfCurves(name)) {
      status = Fetch(client, object, progress);
    }
  }
  status.Update(Save());
  return status;
}

absl::StatusOr<std::vector<FolderSync::Change>> FolderSync::FindChanges(bool with_curves) const {
  const std::map<std::string, std::string> stamps = Scan();
  std::vector<Change> changes;
  for (const auto& [name, stamp] : stamps) {
    const auto known = synced_.find(name);
    if ((known != synced_.end() && known->second.stamp == stamp) ||
        (IsOfCurves(name) && !with_curves))
      continue;
    // An open file can be sent even if the run removes it meanwhile.
    ASSIGN_OR_RETURN(Descriptor file, OpenForReading(folder_ / name));
    struct stat about = {};
    if (fstat(file.get(), &about) != 0) return ErrnoStatus(name);
    changes.push_back({name, std::move(file), SyncStamp(about), about.st_size});
  }
  // Somebody has cleared the cache, which must not clear the store too.
  if (!synced_.empty() && (!stamps.contains(kSyncedSummary) || !Exists(record_)) &&
      std::ranges::any_of(synced_,
                          [&](const auto& entry) { return !stamps.contains(entry.first); }))
    return absl::DataLossError(folder_.parent_path().string() + " has lost files");
  for (const auto& [name, entry] : synced_) {
    if (!stamps.contains(name)) changes.push_back({name});
  }
  const auto name_of = [](const auto& entry) { return entry.first; };
  if (!changes.empty() && !std::ranges::equal(stamps, Scan(), {}, name_of, name_of))
    return absl::NotFoundError("the folder's files came or went while it was read");
  std::ranges::stable_sort(changes, {}, [&](const Change& change) { return OrderOf(change); });
  return changes;
}

bool FolderSync::IsStored(const std::string& name) const {
  return synced_.contains(name) && !synced_.at(name).etag.empty();
}

int FolderSync::OrderOf(const Change& change) const {
  if (change.name == kSyncedSummary) return 3;
  // With a summary it marks the prefix as a run's, so its first version leads.
  if (change.name == "job.yaml") return IsStored(change.name) ? 2 : -1;
  return change.file.get() >= 0 ? 0 : 1;
}

absl::Status FolderSync::SendProvisionalSummary(const rpc::s3::Client& client,
                                                const Change& summary) {
  ASSIGN_OR_RETURN(const std::string text, summary.file.ReadAt(0, summary.bytes));
  auto fields = nlohmann::ordered_json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!fields.is_object()) return absl::OkStatus();
  fields["state"] = "RUNNING";
  fields["weights_sha256"] = "";
  fields["checkpoints"] = nlohmann::ordered_json::array();
  fields["best_checkpoint"] = 0;
  // The empty stamp says that the real one is still to be sent.
  Synced& entry = synced_[summary.name] = {};
  ASSIGN_OR_RETURN(entry.etag, client.Put(prefix_.Child(summary.name), fields.dump(2) + "\n"));
  return Save();
}

absl::Status FolderSync::Push(const rpc::s3::Client& client, bool with_curves,
                              const std::function<absl::Status()>& check) {
  absl::StatusOr<std::vector<Change>> changes = FindChanges(with_curves);
  for (int attempt = 1; absl::IsNotFound(changes.status()) && attempt < 100; ++attempt)
    changes = FindChanges(with_curves);
  RETURN_IF_ERROR(changes.status());
  if (!changes->empty() && changes->back().name == kSyncedSummary &&
      changes->back().file.get() >= 0 && !IsStored(kSyncedSummary)) {
    RETURN_IF_ERROR(check());
    RETURN_IF_ERROR(SendProvisionalSummary(client, changes->back()));
  }
  for (Change& change : *changes) {
    RETURN_IF_ERROR(check());
    const S3Url url = prefix_.Child(change.name);
    // An attempt that fails may have arrived all the same, and so must be undone or repeated.
    synced_[change.name].stamp.clear();
    if (change.file.get() < 0) {
      RETURN_IF_ERROR(client.Delete(url));
      synced_.erase(change.name);
    } else {
      ASSIGN_OR_RETURN(const std::string etag, client.Put(url, change.file, change.bytes));
      synced_[change.name] = {etag, change.stamp};
      change.file = Descriptor();
    }
    RETURN_IF_ERROR(Save());
  }
  return absl::OkStatus();
}

}  // namespace lockstep::cli
