#include "base/s3_url.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

namespace lockstep {

bool IsPlainKey(std::string_view key) {
  for (const std::string_view part : absl::StrSplit(key, '/')) {
    if (part.empty() || part == "." || part == ".." || absl::StrContains(part, '\0')) return false;
  }
  return true;
}

absl::StatusOr<S3Url> S3Url::Parse(std::string_view text) {
  if (!absl::ConsumePrefix(&text, "s3://")) return BadInput("expected s3://BUCKET/PREFIX");
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::StripSuffix(text, "/"), absl::MaxSplits('/', 1));
  S3Url url = {parts.first, parts.second};
  if (url.bucket.find_first_of(":@") != std::string::npos) {
    return BadInput("an s3:// URL takes no credentials and no port; set AWS_ACCESS_KEY_ID, ",
                    "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL");
  }
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains(".-_", c); };
  if (url.bucket.empty() || url.bucket.size() > 255 || !absl::ascii_isalnum(url.bucket[0]) ||
      !std::ranges::all_of(url.bucket, fits)) {
    return BadInput("expected a bucket after s3://, named by letters, digits, dots and hyphens");
  }
  if (url.key.size() > 1024) return BadInput("the key of an s3:// URL has at most 1,024 bytes");
  if (!url.key.empty() && !IsPlainKey(url.key))
    return BadInput("no part of an s3:// URL may be empty, `.` or `..`");
  return url;
}

std::string S3Url::ToString() const {
  return absl::StrCat("s3://", bucket, key.empty() ? "" : "/", key);
}

S3Url S3Url::Parent() const {
  const size_t slash = key.rfind('/');
  return {bucket, slash == std::string::npos ? "" : key.substr(0, slash)};
}

std::string S3Url::Name() const { return key.empty() ? bucket : key.substr(key.rfind('/') + 1); }

bool S3Url::Holds(const S3Url& other) const {
  return bucket == other.bucket && (key == other.key || other.key.starts_with(Prefix()));
}

}  // namespace lockstep
