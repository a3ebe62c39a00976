#include "cli/s3/lease.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "base/signals.h"
#include "cli/output/terminal.h"

namespace lockstep::cli {
namespace {

struct LeaseTerms {
  // An unreadable lease counts as another holder's, with the default period.
  explicit LeaseTerms(const std::string& text) {
    nlohmann::json terms = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!terms.is_object()) return;
    if (terms["holder"].is_string()) holder = terms["holder"];
    if (terms["seconds"].is_number())
      seconds = std::clamp(terms["seconds"].get<double>(), 0., 600.);
  }

  std::string holder;
  double seconds = 5;
};

}  // namespace

Lease::Lease(const rpc::s3::Client& client, S3Url prefix, std::string holder)
    : client_(client),
      prefix_(std::move(prefix)),
      url_(prefix_.Child(".lease")),
      holder_(std::move(holder)),
      period_(std::clamp(client.policy().timeout / 6, FromSeconds(1), FromSeconds(5))) {}

absl::StatusOr<std::unique_ptr<Lease>> Lease::Take(const rpc::s3::Client& client,
                                                   const S3Url& prefix, std::string holder) {
  std::unique_ptr<Lease> lease(new Lease(client, prefix, std::move(holder)));
  RETURN_IF_ERROR(lease->AwaitEarlierHolder(client));
  RETURN_IF_ERROR(lease->Write(client));
  lease->renewer_ = std::jthread([self = lease.get()](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, self->period_, [&] { return stop.stop_requested(); })) {
      // Whoever writes to the prefix checks, and reports the failure.
      self->Renew(stop).IgnoreError();
    }
  });
  return lease;
}

absl::Status Lease::AwaitEarlierHolder(const rpc::s3::Client& client) {
  const absl::StatusOr<rpc::s3::Response> first = client.Get(url_);
  if (!first.ok()) return absl::IsNotFound(first.status()) ? absl::OkStatus() : first.status();
  const LeaseTerms terms(first->body);
  was_left_ = true;
  was_own_ = terms.holder == holder_;
  // Both times are the store's, in whole seconds.
  const double written = rpc::s3::ParseHttpDate(first->Header("last-modified"));
  const double age = written > 0 ? rpc::s3::ParseHttpDate(first->Header("date")) - written - 1 : 0;
  const double wait = 3 * terms.seconds - std::max(0., age);
  if (was_own_ || wait <= 0) return absl::OkStatus();
  ProgressDisplay display;
  for (const Instant end = Now() + FromSeconds(wait); Now() < end;) {
    display.Status("waiting to see whether another run is writing to " + prefix_.ToString(), -1,
                   "");
    if (WaitForStop(std::chrono::milliseconds(500))) return absl::CancelledError("stopped");
    const absl::StatusOr<rpc::s3::Response> now = client.Get(url_);
    if (!now.ok()) return absl::IsNotFound(now.status()) ? absl::OkStatus() : now.status();
    if (now->body != first->body) return BadInput("another run is writing to ", prefix_.ToString());
  }
  return absl::OkStatus();
}

absl::Status Lease::Write(const rpc::s3::Client& client) {
  const nlohmann::json terms = {{"format_version", 1},
                                {"holder", holder_},
                                {"seconds", Seconds(period_)},
                                {"nonce", UnguessableId()}};
  const Instant start = Now();
  RETURN_IF_ERROR(client.Put(url_, terms.dump() + "\n").status());
  renewed_at_ = start;
  return absl::OkStatus();
}

absl::Status Lease::Renew(const std::stop_token& stop) {
  rpc::s3::RetryPolicy policy = client_.policy();
  policy.budget = period_;
  policy.stop = [&] { return stop.stop_requested(); };
  const rpc::s3::Client client = client_.With(policy);
  if (!lost_) {
    const absl::StatusOr<rpc::s3::Response> found = client.Get(url_);
    if (found.ok() && LeaseTerms(found->body).holder == holder_) {
      read_back_ = true;
      return Write(client);
    }
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    lost_ = true;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("another run has taken ", prefix_.ToString(), " over, or it has been deleted"));
}

absl::Status Lease::Check() {
  const bool is_fresh = read_back_ && Now() - renewed_at_.load() < 2 * period_;
  return is_fresh && !lost_ ? absl::OkStatus() : Renew({});
}

void Lease::Release() {
  renewer_ = {};
  if (lost_ || Now() - renewed_at_.load() > 3 * period_) return;
  rpc::s3::RetryPolicy policy = client_.policy();
  policy.budget = policy.timeout = period_;
  policy.stop = [] { return false; };
  client_.With(policy).Delete(url_).IgnoreError();
}

}  // namespace lockstep::cli
