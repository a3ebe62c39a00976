#include "data/hub.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

constexpr char kWeights[] = "model.safetensors";
constexpr char kConfig[] = "config.json";
constexpr int64_t kMaxWeightsBytes = int64_t{16} << 30;

std::string FirstSet(std::initializer_list<const char*> variables, const std::string& otherwise) {
  for (const char* name : variables) {
    if (std::string value = Environment(name); !value.empty()) return value;
  }
  return otherwise;
}

std::string TrimmedContents(const Path& file) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(file, 4096).value_or("")));
}

Path HubHome() {
  const Path cache = FirstSet({"XDG_CACHE_HOME"}, Path(Environment("HOME")) / ".cache");
  return FirstSet({"HF_HOME"}, cache / "huggingface");
}

// Names from the user and from the server become parts of paths.
bool IsPlainName(std::string_view name) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, plain);
}

class Repository {
 public:
  static absl::StatusOr<Repository> Named(const std::string& name) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits('@', 1));
    Repository repository(parts.first, parts.second.empty() ? "main" : parts.second);
    const std::vector<std::string> words = absl::StrSplit(repository.id_, '/');
    if (words.size() == 2 && std::ranges::all_of(words, IsPlainName) &&
        IsPlainName(repository.revision_)) {
      return repository;
    }
    return BadInput("expected true or a repository such as timm/resnet18.a1_in1k, but found ",
                    Quoted(name), "; a file of your own goes in model.weights");
  }

  std::string source() const { return id_ + "@" + commit_; }
  Path Cached(const char* file) const { return folder_ / "snapshots" / commit_ / file; }

  absl::Status Fetch(const char* file, const DownloadProgress& progress) {
    if (Exists(Cached(file))) return absl::OkStatus();
    if (bool offline = false;
        absl::SimpleAtob(Environment("HF_HUB_OFFLINE"), &offline) && offline) {
      return absl::UnavailableError("it is not in the cache, and HF_HUB_OFFLINE is set");
    }
    RETURN_IF_ERROR(CreateFolders(folder_ / "blobs"));
    ASSIGN_OR_RETURN(PendingFile pending, PendingFile::In(folder_ / "blobs"));
    ASSIGN_OR_RETURN(HttpHeaders headers, HttpGet(RequestFor(file), pending, progress));
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(pending.path(), kMaxWeightsBytes));
    const std::string sha256 = Sha256().Add(bytes).Finish();
    const std::string etag =
        absl::StrReplaceAll(headers[headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"],
                            {{"W/", ""}, {"\"", ""}});
    if (Sha256::IsDigest(etag) && etag != sha256)
      return absl::UnavailableError("the file has the wrong checksum");
    const Path blob = Path("blobs") / (IsPlainName(etag) ? etag : sha256);
    RETURN_IF_ERROR(pending.Commit(folder_ / blob));
    return Enter(file, blob, headers["x-repo-commit"]);
  }

 private:
  Repository(std::string id, std::string revision)
      : id_(std::move(id)),
        revision_(std::move(revision)),
        folder_(Path(FirstSet({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, HubHome() / "hub")) /
                ("models--" + absl::StrReplaceAll(id_, {{"/", "--"}}))),
        commit_(TrimmedContents(folder_ / "refs" / revision_)) {
    if (!IsPlainName(commit_)) commit_ = revision_;
  }

  HttpRequest RequestFor(const char* file) const {
    const std::string endpoint = FirstSet({"HF_ENDPOINT"}, "https://huggingface.co");
    const std::string saved = TrimmedContents(FirstSet({"HF_TOKEN_PATH"}, HubHome() / "token"));
    HttpRequest request = {
        absl::StrCat(absl::StripSuffix(endpoint, "/"), "/", id_, "/resolve/", revision_, "/", file),
        kMaxWeightsBytes, FirstSet({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}, saved)};
    if (int seconds = 0;
        absl::SimpleAtoi(Environment("HF_HUB_DOWNLOAD_TIMEOUT"), &seconds) && seconds > 0) {
      request.patience_seconds = seconds;
    }
    return request;
  }

  absl::Status Enter(const char* file, const Path& blob, const std::string& commit) {
    if (IsPlainName(commit)) commit_ = commit;
    RETURN_IF_ERROR(CreateFolders(Cached(file).parent_path()));
    std::error_code error;
    std::filesystem::create_symlink("../.." / blob, Cached(file), error);
    if (!Exists(Cached(file))) return absl::ErrnoToStatus(error.value(), Cached(file).string());
    if (commit_ == revision_) return absl::OkStatus();
    RETURN_IF_ERROR(CreateFolders(folder_ / "refs"));
    return WriteFileAtomically(folder_ / "refs" / revision_, commit_);
  }

  std::string id_;
  std::string revision_;
  Path folder_;
  std::string commit_;
};

// From timm's `pretrained_cfg`. What that lacks is as usual.
absl::StatusOr<Preprocessing> PreprocessingIn(const Path& config) try {
  using Json = nlohmann::json;
  Preprocessing wanted;
  if (!Exists(config)) return wanted;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(config, 16 << 20));
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= 4; };
  const Json given = Json::parse(text, shallow).value("pretrained_cfg", Json::object());
  wanted.size = given.value("input_size", std::vector{3, wanted.size}).at(1);
  wanted.crop_share = std::clamp(given.value("crop_pct", wanted.crop_share), 0.1, 10.0);
  wanted.size = std::clamp(wanted.size, 1, 16384);
  if (given.value("interpolation", "") == "bicubic") wanted.interpolation = "bicubic";
  wanted.mean = given.value("mean", wanted.mean);
  wanted.deviation = given.value("std", wanted.deviation);
  return wanted;
} catch (const std::exception& error) {
  return BadInput(config.string(), ": cannot be understood: ", Printable(error.what()));
}

}  // namespace

bool IsInHubCache(const std::string& name) {
  const absl::StatusOr<Repository> repository = Repository::Named(name);
  return repository.ok() && Exists(repository->Cached(kWeights));
}

absl::StatusOr<Pretrained> FetchPretrained(const std::string& name,
                                           const DownloadProgress& progress) {
  ASSIGN_OR_RETURN(Repository repository, Repository::Named(name));
  absl::Status status = repository.Fetch(kWeights, progress);
  if (status.ok()) {
    // A repository need not have one.
    status = repository.Fetch(kConfig, progress);
    if (absl::IsNotFound(status)) status = absl::OkStatus();
  }
  if (absl::IsCancelled(status)) return status;
  if (!status.ok()) {
    const bool refused = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
    return BadInput(
        "cannot get ", name, " (", status.message(), "); ",
        refused ? "check its name, that it has a model.safetensors, and HF_TOKEN if it is private"
                : "check HF_ENDPOINT and HTTPS_PROXY, or give a file as model.weights");
  }
  // The second file may have come from a newer commit.
  RETURN_IF_ERROR(AsBadInput(repository.Fetch(kWeights, progress)));
  ASSIGN_OR_RETURN(Preprocessing preprocessing, PreprocessingIn(repository.Cached(kConfig)));
  return Pretrained{repository.source(), repository.Cached(kWeights), std::move(preprocessing)};
}

}  // namespace lockstep::data
