#include "cli/s3/remote_run.h"

#include <optional>
#include <utility>

#include <absl/strings/match.h>

#include "base/sha256.h"
#include "cli/output/file_progress.h"
#include "cli/output/terminal.h"
#include "data/fetch/s3_mirror.h"

namespace lockstep::cli {
namespace {

constexpr std::chrono::seconds kCurvesPeriod(30);

absl::Status BlameOut(const absl::Status& status) {
  return At("--out", absl::IsPermissionDenied(status) ? AsBadInput(status) : status);
}

absl::StatusOr<bool> HasSummary(const S3Url& url) {
  ASSIGN_OR_RETURN(const rpc::s3::Client client, rpc::s3::Client::Create());
  rpc::s3::RetryPolicy policy = client.policy();
  policy.stop = StopRequested;
  const absl::Status found = client.With(policy).Head(url.Child("summary.json")).status();
  // Reading it as a checkpoint will explain any refusal.
  RETURN_IF_ERROR(absl::IsUnavailable(found) || absl::IsCancelled(found) ? found
                                                                         : absl::OkStatus());
  return found.ok();
}

}  // namespace

RemoteRun::RemoteRun(rpc::s3::Client client, S3Url url, data::S3CacheEntry entry, Descriptor lock)
    : client_(std::move(client)),
      url_(std::move(url)),
      entry_(std::move(entry)),
      lock_(std::move(lock)),
      folder_(entry_.folder / "run"),
      sync_(url_, folder_, entry_.folder / "synced.json") {}

absl::StatusOr<std::unique_ptr<RemoteRun>> RemoteRun::Open(std::string& out) {
  if (!S3Url::IsOne(out)) return nullptr;
  ASSIGN_OR_RETURN(const S3Url url, At("--out", S3Url::Parse(out)));
  ASSIGN_OR_RETURN(const rpc::s3::Client client, rpc::s3::Client::Create());
  const std::string name = Sha256().Add(client.endpoint() + "\n" + url.ToString()).Finish();
  ASSIGN_OR_RETURN(data::S3CacheEntry entry,
                   At("--out", data::HoldS3CacheEntry("run-" + name.substr(0, 32), 0)));
  absl::StatusOr<Descriptor> lock = LockFile(entry.folder / "writing");
  if (absl::IsUnavailable(lock.status()))
    return BadInput("--out: another run is writing to ", url.ToString());
  RETURN_IF_ERROR(lock.status());
  std::unique_ptr<RemoteRun> run(new RemoteRun(client, url, std::move(entry), *std::move(lock)));
  RETURN_IF_ERROR(BlameOut(run->Begin()));
  out = run->folder_;
  data::NameS3Copy(out, url);
  return run;
}

absl::StatusOr<std::unique_ptr<RemoteRun>> RemoteRun::Open(std::string& out, std::string& resume) {
  if (!S3Url::IsOne(resume)) return Open(out);
  ASSIGN_OR_RETURN(const S3Url start, At("--resume", S3Url::Parse(resume)));
  ASSIGN_OR_RETURN(const bool is_the_folder,
                   out.empty() ? At("--resume", HasSummary(start)) : false);
  if (is_the_folder) out = resume;
  ASSIGN_OR_RETURN(std::unique_ptr<RemoteRun> run, Open(out));
  if (run && run->url_ == start) {
    resume = out;
  } else if (run && run->url_.Child("checkpoints").Holds(start)) {
    resume = run->folder_ / start.key.substr(run->url_.Prefix().size());
  }
  return run;
}

absl::Status RemoteRun::Begin() {
  rpc::s3::RetryPolicy policy = client_.policy();
  policy.stop = StopRequested;
  const rpc::s3::Client client = client_.With(policy);
  ASSIGN_OR_RETURN(lease_, Lease::Take(client, url_, sync_.id()));
  ProgressDisplay display;
  RETURN_IF_ERROR(sync_.Pull(client, lease_->was_own(), ShownOn(display)));
  // An earlier run was cut off after its very first object.
  if (const Path summary = folder_ / "summary.json";
      lease_->was_left() && Entries(folder_) == std::vector{summary} &&
      absl::StrContains(ReadFile(summary, 1 << 20).value_or(""), "\"weights_sha256\"")) {
    RemoveFile(summary);
    RETURN_IF_ERROR(client.Delete(url_.Child("summary.json")));
    RETURN_IF_ERROR(sync_.NoteLateWrites(client));
  }
  sender_ = std::jthread([this](const std::stop_token& stop) { outcome_ = KeepSending(stop); });
  return absl::OkStatus();
}

rpc::s3::Client RemoteRun::Sender(const std::stop_token& stop) const {
  rpc::s3::RetryPolicy policy = client_.policy();
  policy.stop = [this, stop] { return stop.stop_requested() || lease_->is_lost(); };
  return client_.With(policy);
}

absl::Status RemoteRun::SendAll(const rpc::s3::Client& client) {
  const auto check = [this] { return lease_->Check(); };
  RETURN_IF_ERROR(sync_.Push(client, /*with_curves=*/true, check));
  RETURN_IF_ERROR(sync_.NoteLateWrites(client));
  return sync_.Push(client, /*with_curves=*/true, check);
}

absl::Status RemoteRun::KeepSending(const std::stop_token& stop) {
  const rpc::s3::Client client = Sender(stop);
  // Since the run's end.
  std::optional<Instant> failing_since;
  Instant next_curves = Now();
  for (bool has_warned = false; !stop.stop_requested();) {
    const bool is_last = finishing_;
    const bool with_curves = Now() >= next_curves;
    if (with_curves) next_curves = Now() + kCurvesPeriod;
    const Instant start = Now();
    absl::Status status = is_last
                              ? SendAll(client)
                              : sync_.Push(client, with_curves, [&] { return lease_->Check(); });
    if (lease_->is_lost()) {
      RequestStop();
      return lease_->Check();
    }
    if (status.ok() && is_last) return status;
    if (!status.ok() && is_last) {
      const bool is_transient = absl::IsUnavailable(status) || absl::IsAborted(status);
      if (!failing_since) failing_since = start;
      if (!is_transient || Now() - *failing_since >= client.policy().budget) return status;
    }
    if (!status.ok() && !has_warned && !stop.stop_requested())
      PrintError(absl::StrCat("warning: cannot write ", status.message(), "; trying again"));
    has_warned = !status.ok();
    wake_up_.Wait(std::chrono::milliseconds(status.ok() ? 250 : 1000));
  }
  return absl::CancelledError("stopped");
}

absl::Status RemoteRun::Finish() {
  // From here on the copy may be the only one, even if the process is killed.
  const Path mark = entry_.folder / data::kUnsentMark;
  WriteFileAtomically(mark, "").IgnoreError();
  finishing_ = true;
  wake_up_.Ring();
  sender_.join();
  if (outcome_.ok()) {
    RemoveFile(mark);
    return outcome_;
  }
  return absl::UnavailableError(absl::StrCat(
      "--out: ", outcome_.message(), "; the run is kept under ", entry_.folder.string(),
      lease_->is_lost() ? "" : ", and the same command will send it"));
}

RemoteRun::~RemoteRun() {
  sender_.request_stop();
  wake_up_.Ring();
  if (sender_.joinable()) sender_.join();
  // A lease that stays tells the next command that the copy is ahead of the store.
  if (lease_ && !Exists(entry_.folder / data::kUnsentMark)) lease_->Release();
  entry_.hold = Descriptor();
  data::TrimS3Cache();
}

}  // namespace lockstep::cli
