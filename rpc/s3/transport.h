#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/file.h"

// HTTP as S3 speaks it, with deadlines and retries.
namespace lockstep::rpc::s3 {

struct Request {
  std::string method;
  std::string url;
  // Each is "name: value".
  std::vector<std::string> headers;
};

struct Response {
  // "" if it is missing. The name is in lower case.
  std::string Header(const std::string& name) const;

  int64_t status = 0;
  std::map<std::string, std::string> headers;
  // Empty if it went to a sink.
  std::string body;
  // Of an S3 error, such as NoSuchKey.
  std::string code;
};

// How long a request is retried.
struct RetryPolicy {
  // With $LOCKSTEP_S3_TIMEOUT, and a budget of four times that.
  static absl::StatusOr<RetryPolicy> Usual();

  // For an attempt in which no byte moves.
  Duration timeout;
  // For all attempts since the last that brought something.
  Duration budget;
  // Otherwise a server that has never answered this process gets only a second, since its address
  // is probably wrong.
  bool waits_for_server = false;
  // Asked at least once a second, perhaps from several threads. True gives CANCELLED.
  std::function<bool()> stop = [] { return false; };
  std::string ca_bundle;
};

// Some of a file, which is read anew for each attempt.
struct FileSlice {
  const Descriptor* file = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Call {
  // Called for each attempt, since signatures expire.
  std::function<absl::StatusOr<Request>()> prepare;
  // What is sent is one of these two.
  std::string_view body;
  FileSlice slice;
  // Takes a successful answer's body, each byte once. A transfer that breaks off is resumed.
  ByteSink sink;
  // Told of a refusal. True if `prepare` will now do better.
  std::function<bool(const Response&)> recover;
  // For services on this machine or its link, which no proxy can reach.
  bool avoids_proxy = false;
};

// Follows no redirect. Errors of `prepare` and `sink` are passed on. Its own are:
//   UNAVAILABLE        the network or the server failed for all of the budget
//   NOT_FOUND          no such object
//   PERMISSION_DENIED  the credentials were refused, or are too weak
//   ABORTED            the object has changed, or the multipart upload is gone
//   INVALID_ARGUMENT   any other refusal
absl::StatusOr<Response> Perform(const Call& call, const RetryPolicy& policy);

// Percent-encodes all but letters, digits, `-._~` and the characters of `kept`.
std::string UriEncode(std::string_view text, std::string_view kept = "");

}  // namespace lockstep::rpc::s3
