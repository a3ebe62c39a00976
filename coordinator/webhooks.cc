#include "coordinator/webhooks.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "history/annotations.h"
#include "job/metrics.h"
#include "rpc/ca_bundle.h"

namespace lockstep::coordinator {
namespace {

constexpr size_t kMaxWebhooks = 32;
constexpr int64_t kTimeoutSeconds = 10;
// Before each further attempt.
constexpr auto kPauseSeconds = std::to_array({1, 4, 16, 64});

bool IsName(std::string_view name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, plain);
}

bool IsWebAddress(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  return (url.starts_with("http://") || url.starts_with("https://")) &&
         curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
}

std::string BodyFor(const v1::Job& job) {
  using Json = nlohmann::ordered_json;
  const v1::Evaluation& eval = job.progress().eval();
  // Chat services show `text` and read markup in it, so it has none of the user's words.
  std::string text = absl::StrCat("lockstep job ", job.id(), ": ", history::ShownState(job));
  Json metrics = Json::object();
  if (job.progress().has_eval()) metrics["loss"] = eval.loss();
  for (const auto& [name, value] : job::Sorted(eval.metrics())) metrics[name] = value;
  for (const auto& [name, value] : job::ShownMetrics(eval.metrics(), job.progress().classes()))
    absl::StrAppend(&text, ", ", job::TitleOf(name), " ", job::FormatMetric(name, value));
  const Json body = {{"event", "job.ended"},
                     {"text", text},
                     {"job", job.id()},
                     {"project", job.spec().project()},
                     {"name", job.spec().name()},
                     {"owner", job.owner()},
                     {"state", history::ShownState(job)},
                     {"error", job.failure().message()},
                     {"steps", job.progress().steps()},
                     {"eval", metrics},
                     {"tags", std::vector(job.tags().begin(), job.tags().end())},
                     {"sweep", job.trial().sweep()},
                     {"weights_sha256", job.weights_sha256()},
                     {"submitted_at", job.submitted_at()},
                     {"finished_at", job.finished_at()},
                     {"format_version", 1}};
  return body.dump(-1, ' ', false, Json::error_handler_t::replace);
}

size_t Discard(char* /*data*/, size_t size, size_t count, void* /*unused*/) { return size * count; }

int IsAbandoned(const std::atomic<bool>* abandoned, curl_off_t /*to_get*/, curl_off_t /*got*/,
                curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return *abandoned ? 1 : 0;
}

// UNAVAILABLE if another attempt may do better. A redirect is not followed, since the operator has
// allowed only this address.
absl::Status Post(const std::string& url, const std::string& body,
                  const std::atomic<bool>& abandoned) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  CURL* curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, absl::StrCat("lockstep/", kVersion).c_str());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kTimeoutSeconds);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Discard);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, IsAbandoned);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &abandoned);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (const std::string bundle = rpc::SystemCaBundle(); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  // libcurl's detailed messages name the host.
  if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK)
    return absl::UnavailableError(curl_easy_strerror(code));
  int64_t answer = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer);
  if (answer / 100 == 2) return absl::OkStatus();
  const bool is_transient = answer >= 500 || answer == 408 || answer == 429;
  return {is_transient ? absl::StatusCode::kUnavailable : absl::StatusCode::kAborted,
          absl::StrCat("it answered ", answer)};
}

}  // namespace

absl::StatusOr<WebhookUrls> ParseWebhooks(const std::vector<std::string>& given) {
  WebhookUrls urls;
  for (const std::string& entry : given) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    const auto& [name, url] = parts;
    if (!IsName(name) || url.empty())
      return BadInput("expected NAME=URL, with a name of up to 64 letters, digits, _ and -");
    if (!IsWebAddress(url)) return BadInput(name, ": expected an http:// or https:// URL");
    if (!urls.insert(parts).second) return BadInput(name, ": is given twice");
  }
  if (urls.size() > kMaxWebhooks) return BadInput("the limit is ", kMaxWebhooks);
  return urls;
}

absl::Status CheckWebhook(const v1::JobSpec& spec, const WebhookUrls& urls) {
  if (spec.webhook().empty() || urls.contains(spec.webhook())) return absl::OkStatus();
  if (!IsName(spec.webhook()))
    return BadInput(
        "webhook: expected the name of one of the coordinator's webhooks, not a URL or other text");
  std::vector<std::string> names;
  for (const auto& [name, url] : urls) names.push_back(name);
  return BadInput("webhook: the coordinator has none named ", Quoted(spec.webhook()), "; ",
                  names.empty() ? absl::StrCat("allow it with --webhook or ", kWebhooksVariable)
                                : Suggest(spec.webhook(), names));
}

void WebhookCaller::Add(const v1::Job& job) {
  const std::string& name = job.spec().webhook();
  Call call = {job.id(), name, BodyFor(job)};
  const std::scoped_lock lock(mutex_);
  calls_[urls_.contains(name) ? name : ""].emplace(Now(), std::move(call));
  changed_.notify_all();
}

void WebhookCaller::Start(const Settle& settle) {
  threads_.emplace_back(&WebhookCaller::Serve, this, "", settle);
  for (const auto& [name, url] : urls_)
    threads_.emplace_back(&WebhookCaller::Serve, this, name, settle);
}

void WebhookCaller::Stop(bool last_try) {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    abandoned_ = !last_try;
  }
  changed_.notify_all();
  threads_.clear();
}

void WebhookCaller::Serve(const std::string& name, const Settle& settle) {
  std::unique_lock lock(mutex_);
  std::multimap<Instant, Call>& calls = calls_[name];
  while (!abandoned_) {
    const Instant due = calls.empty() ? Now() + std::chrono::hours(1) : calls.begin()->first;
    if (due > Now()) {
      if (stopping_) return;
      changed_.wait_until(lock, due);
      continue;
    }
    Call call = std::move(calls.extract(calls.begin()).mapped());
    // `settle` takes the cluster's lock, under which Add is called.
    lock.unlock();
    const absl::Status status = name.empty()
                                    ? absl::AbortedError("the coordinator no longer has it")
                                    : Post(urls_.at(name), call.body, abandoned_);
    ++call.attempts;
    const bool again =
        absl::IsUnavailable(status) && (abandoned_ || call.attempts <= std::ssize(kPauseSeconds));
    if (!status.ok() && !abandoned_) {
      Warn("job ", call.job, ": webhook ", call.webhook, ": ", status.message(),
           again ? "; trying again" : "");
    }
    if (!again) {
      settle(call.job,
             status.ok() ? "called the webhook " + call.webhook
                         : absl::StrCat("warning: gave up on the webhook ", call.webhook, " after ",
                                        Count(call.attempts, "attempt"), ": ", status.message()));
    }
    lock.lock();
    if (!again || stopping_) continue;
    const Instant next = Now() + std::chrono::seconds(kPauseSeconds[call.attempts - 1]);
    calls.emplace(next, std::move(call));
  }
}

}  // namespace lockstep::coordinator
