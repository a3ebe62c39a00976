#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/file.h"

namespace lockstep::data {

// Called often during a download. `total` is 0 until it is known. Returning false stops it.
using DownloadProgress = std::function<bool(std::string_view file, int64_t bytes, int64_t total)>;

struct HttpRequest {
  std::string url;
  int64_t max_bytes;
  // Sent to the first host alone, if not empty.
  std::string bearer_token;
  // For a server that goes quiet.
  int patience_seconds = 15;
};

// By lower-case name. Of a name that redirects repeat, the first value.
using HttpHeaders = std::map<std::string, std::string>;

// Follows redirects, and the usual variables for proxies and certificates. A refusal is NOT_FOUND
// or PERMISSION_DENIED, and any other failure of the network or the server UNAVAILABLE.
absl::StatusOr<HttpHeaders> HttpGet(const HttpRequest& request, const PendingFile& file,
                                    const DownloadProgress& progress);

}  // namespace lockstep::data
