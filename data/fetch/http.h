#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/file.h"
#include "data/progress.h"

namespace lockstep::data {

struct HttpRequest {
  std::string url;
  int64_t max_bytes;
  // Sent to the first host alone, if not empty.
  std::string bearer_token;
  // For a server that goes quiet.
  int timeout_seconds = 15;
  // Told of each failure after which it tries again.
  std::function<void(const std::string&)> on_retry;
};

// By lower-case name. Of a name that redirects repeat, the first value.
using HttpHeaders = std::map<std::string, std::string>;

// Tries a busy server again as its Retry-After says, and resumes a transfer that breaks off.
// Follows redirects, and the usual variables for proxies and certificates. A refusal is NOT_FOUND
// or PERMISSION_DENIED, and any other failure of the network or the server UNAVAILABLE.
absl::StatusOr<HttpHeaders> HttpGet(const HttpRequest& request, const PendingFile& file,
                                    const Progress& progress);

}  // namespace lockstep::data
