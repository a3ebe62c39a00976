#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace lockstep {

// s3://BUCKET/KEY, which names an object, or all the objects under KEY/.
struct S3Url {
  static bool IsOne(std::string_view text) { return text.starts_with("s3://"); }
  // Drops a trailing slash. An error never repeats the text, which may hold a secret.
  static absl::StatusOr<S3Url> Parse(std::string_view text);

  bool operator==(const S3Url&) const = default;

  std::string ToString() const;
  // What the keys under it start with.
  std::string Prefix() const { return key.empty() ? "" : key + "/"; }
  S3Url Child(std::string_view name) const { return {bucket, absl::StrCat(Prefix(), name)}; }
  // A bucket is its own parent.
  S3Url Parent() const;
  // The last part of the key, or else the bucket.
  std::string Name() const;
  // Whether `other` is this, or lies under it.
  bool Holds(const S3Url& other) const;

  std::string bucket;
  // Not percent-encoded. Empty for the whole bucket.
  std::string key;
};

// Whether a key is also a relative path, with no part that is empty, `.` or `..`.
bool IsPlainKey(std::string_view key);

}  // namespace lockstep
