#include "cli/s3/inputs.h"

#include <absl/strings/match.h>

#include "cli/output/file_progress.h"
#include "cli/output/terminal.h"
#include "data/fetch/s3_mirror.h"
#include "data/names.h"
#include "data/parse/cache.h"
#include "data/s3_source.h"
#include "rpc/s3/client.h"

namespace lockstep::cli {
namespace {

bool IsLanguageFile(std::string_view name) { return name.starts_with("tokenizer/"); }

template <class Fetch>
absl::StatusOr<v1::DataSpec> WithCopies(v1::DataSpec data, const Fetch& fetch) {
  if (S3Url::IsOne(data.path())) {
    ASSIGN_OR_RETURN(*data.mutable_path(), At("data.path", fetch(data.path())));
  }
  if (S3Url::IsOne(data.eval_path())) {
    ASSIGN_OR_RETURN(*data.mutable_eval_path(), At("data.eval_path", fetch(data.eval_path())));
  }
  return data;
}

// With the tokenizer of its run.
absl::StatusOr<Path> MirrorCheckpoint(const S3Url& url, const data::Progress& progress) {
  const std::string own = "checkpoints/" + url.Name();
  const auto wanted = [&](std::string_view name) { return name == own || IsLanguageFile(name); };
  ASSIGN_OR_RETURN(const Path run,
                   data::Mirror(url.Parent().Parent(), {.progress = progress, .wanted = wanted}));
  return run / own;
}

// By its first objects. What this process may not list is left to the workers.
bool SeemsParquet(const std::string& path) {
  const absl::StatusOr<S3Url> url = S3Url::Parse(path);
  if (!url.ok()) return false;
  bool found = data::HasExtension(path, {".parquet"});
  const absl::StatusOr<rpc::s3::Client> client = rpc::s3::Client::Create();
  if (found || !client.ok()) return found;
  int left = 100;
  const auto look = [&](const rpc::s3::Object& object) {
    found = data::HasExtension(object.name, {".parquet"});
    return found || --left == 0 ? absl::CancelledError() : absl::OkStatus();
  };
  client->List(*url, look).IgnoreError();
  return found;
}

}  // namespace

absl::StatusOr<Path> LocalFile(const std::string& path) {
  ProgressDisplay display;
  return data::LocalPath(path, {.progress = ShownOn(display), .must_be_object = true});
}

absl::StatusOr<Path> LocalFileOrFolder(const std::string& path) {
  ProgressDisplay display;
  return data::LocalPath(path, {.progress = ShownOn(display)});
}

absl::StatusOr<v1::DataSpec> WithLocalData(v1::DataSpec data) {
  ProgressDisplay display;
  return WithCopies(std::move(data), [&](const std::string& url) {
    return data::FetchS3Data(url, {.progress = ShownOn(display)});
  });
}

absl::StatusOr<v1::DataSpec> WithLocalTables(v1::DataSpec data) {
  const bool may_be = !data::FormatOf(data.path()).empty() ||
                      data::HasExtension(data.path(), {".xlsx", ".xls", ".ods"});
  return may_be ? WithCopies(std::move(data), LocalFileOrFolder) : data;
}

absl::StatusOr<v1::DataSpec> WithLocalParquet(v1::DataSpec data) {
  return SeemsParquet(data.path()) ? WithCopies(std::move(data), LocalFileOrFolder) : data;
}

absl::StatusOr<std::string> LocalRunFolder(const std::string& path, RunPart part) {
  if (!S3Url::IsOne(path)) return path;
  ASSIGN_OR_RETURN(const S3Url url, S3Url::Parse(path));
  ProgressDisplay display;
  if (!url.Parent().key.empty() && url.Parent().Name() == "checkpoints" &&
      url.key.ends_with(".safetensors")) {
    return MirrorCheckpoint(url, ShownOn(display));
  }
  const auto wanted = [&](std::string_view name) {
    if (!name.starts_with("checkpoints/")) return IsRunFile(name);
    return part == RunPart::kResultsAndCheckpoints && !name.starts_with("checkpoints/set-aside-");
  };
  return data::Mirror(url, {.progress = ShownOn(display), .wanted = wanted});
}

bool IsRunFile(std::string_view name) {
  if (absl::StrContains(name, '/')) return name.starts_with("checkpoints/") || IsLanguageFile(name);
  return name == "job.yaml" || name.ends_with(".json") || name.ends_with(".safetensors");
}

}  // namespace lockstep::cli
