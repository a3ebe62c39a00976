#include "data/fetch/hub_repository.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "base/log.h"
#include "base/sha256.h"
#include "base/text.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxFileBytes = int64_t{16} << 30;

std::string FirstSet(std::initializer_list<const char*> variables, const std::string& otherwise) {
  for (const char* name : variables) {
    if (std::string value = Environment(name); !value.empty()) return value;
  }
  return otherwise;
}

bool IsOn(std::initializer_list<const char*> variables) {
  return IsOneOf(FirstSet(variables, ""), {"1", "on", "yes", "true"});
}

// The hub's clients expand `~` and variables, which a Dockerfile or a .env file leaves as they are.
Path FolderFrom(std::initializer_list<const char*> variables, const Path& otherwise) {
  Path expanded;
  for (const Path& part : Path(FirstSet(variables, otherwise))) {
    const std::string name = absl::StrReplaceAll(part.native(), {{"$", ""}, {"{", ""}, {"}", ""}});
    const bool is_home = part == "~" && expanded.empty();
    expanded /= is_home                          ? Environment("HOME")
                : part.native().starts_with('$') ? FirstSet({name.c_str()}, part)
                                                 : part.native();
  }
  return expanded;
}

std::string TrimmedContents(const Path& file) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(file, 4096).value_or("")));
}

Path HubHome() {
  return FolderFrom({"HF_HOME"}, FolderFrom({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
}

// Names from the user and from the server become parts of paths.
bool IsPlainName(std::string_view name) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, plain);
}

bool IsPlainPath(std::string_view path) {
  return std::ranges::all_of(std::vector<std::string>(absl::StrSplit(path, '/')), IsPlainName);
}

}  // namespace

bool IsOffline() { return IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

HubRepository::HubRepository(std::string id, std::string revision)
    : id_(std::move(id)),
      revision_(std::move(revision)),
      folder_(FolderFrom({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, HubHome() / "hub") /
              ("models--" + absl::StrReplaceAll(id_, {{"/", "--"}}))),
      commit_(TrimmedContents(folder_ / "refs" / revision_)) {
  if (!IsPlainName(commit_)) commit_ = revision_;
}

absl::StatusOr<HubRepository> HubRepository::Named(const std::string& name) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits('@', 1));
  const std::string revision = parts.second.empty() ? "main" : parts.second;
  if (std::ranges::count(parts.first, '/') == 1 && IsPlainPath(parts.first) &&
      IsPlainPath(revision))
    return HubRepository(parts.first, revision);
  return BadInput(
      "expected true or a repository such as timm/resnet18.a1_in1k, or a folder, but found ",
      Quoted(name), "; a file of your own goes in model.weights");
}

absl::Status HubRepository::Fetch(const std::string& file, const Progress& progress) {
  if (!IsPlainName(file)) return BadInput("it names the file ", Quoted(file));
  if (Exists(Cached(file))) return absl::OkStatus();
  if (Exists(AbsenceMark(file))) return absl::NotFoundError("it has no " + file);
  if (IsOffline())
    return absl::UnavailableError("it is not in the cache, and HF_HUB_OFFLINE is set");
  RETURN_IF_ERROR(CreateFolders(folder_ / "blobs"));
  ASSIGN_OR_RETURN(PendingFile pending, PendingFile::In(folder_ / "blobs"));
  absl::StatusOr<HttpHeaders> headers = HttpGet(RequestFor(file), pending, progress);
  // With a snapshot, the repository and the commit are known to be there.
  if (absl::IsNotFound(headers.status()) && Exists(Cached("")) &&
      CreateFolders(AbsenceMark("")).ok())
    WriteFileAtomically(AbsenceMark(file), "").IgnoreError();
  RETURN_IF_ERROR(headers.status());
  Sha256 hash;
  RETURN_IF_ERROR(ReadInChunks(pending.path(), hash.Sink()));
  const std::string sha256 = hash.Finish();
  const std::string etag =
      absl::StrReplaceAll((*headers)[headers->contains("x-linked-etag") ? "x-linked-etag" : "etag"],
                          {{"W/", ""}, {"\"", ""}});
  if (Sha256::IsDigest(etag) && etag != sha256)
    return absl::UnavailableError("the file has the wrong checksum");
  const Path blob = Path("blobs") / (IsPlainName(etag) ? etag : sha256);
  RETURN_IF_ERROR(pending.Commit(folder_ / blob));
  return LinkIntoSnapshot(file, blob, (*headers)["x-repo-commit"]);
}

HttpRequest HubRepository::RequestFor(const std::string& file) const {
  const std::string endpoint = FirstSet({"HF_ENDPOINT"}, "https://huggingface.co");
  const std::string saved = TrimmedContents(FolderFrom({"HF_TOKEN_PATH"}, HubHome() / "token"));
  HttpRequest request = {
      .url = absl::StrCat(absl::StripSuffix(endpoint, "/"), "/", id_, "/resolve/",
                          absl::StrReplaceAll(commit_, {{"/", "%2F"}}), "/", file),
      .max_bytes = kMaxFileBytes,
      .on_retry = [](const std::string& why) { Warn(why); }};
  if (!IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))
    request.bearer_token =
        absl::StripAsciiWhitespace(FirstSet({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}, saved));
  if (int seconds = 0;
      absl::SimpleAtoi(Environment("HF_HUB_DOWNLOAD_TIMEOUT"), &seconds) && seconds > 0) {
    request.timeout_seconds = seconds;
  }
  return request;
}

absl::Status HubRepository::LinkIntoSnapshot(const std::string& file, const Path& blob,
                                             const std::string& commit) {
  if (commit_ == revision_ && IsPlainName(commit)) commit_ = commit;
  RETURN_IF_ERROR(CreateFolders(Cached("")));
  std::error_code error;
  std::filesystem::create_symlink((folder_ / blob).lexically_relative(Cached(file).parent_path()),
                                  Cached(file), error);
  if (!Exists(Cached(file))) return absl::ErrnoToStatus(error.value(), Cached(file).string());
  if (commit_ == revision_) return absl::OkStatus();
  const Path reference = folder_ / "refs" / revision_;
  RETURN_IF_ERROR(CreateFolders(reference.parent_path()));
  return WriteFileAtomically(reference, commit_);
}

}  // namespace lockstep::data
