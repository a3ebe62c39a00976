#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/s3_url.h"
#include "rpc/s3/signature.h"

namespace lockstep::rpc::s3 {

struct Object {
  // After the prefix that was listed.
  std::string name;
  int64_t bytes = 0;
  // Without its quotes. It changes with the contents.
  std::string etag;
  // In seconds since 1970, by the store's clock.
  double modified = 0;
};

// An S3 store, as AWS's variables and files describe it. Errors are those of Perform, and start
// with the object's URL. Thread-safe, and cheap to copy.
class Client {
 public:
  // Sends nothing yet.
  static absl::StatusOr<Client> Create();

  const RetryPolicy& policy() const { return policy_; }
  Client With(RetryPolicy policy) const { return {shared_, std::move(policy)}; }
  // Tells buckets of one name apart. "" for AWS.
  std::string endpoint() const;

  absl::StatusOr<Object> Head(const S3Url& url) const;
  // All that is under it, in the order of the names, up to the first failure of `take`.
  absl::Status List(const S3Url& prefix, const std::function<absl::Status(Object)>& take) const;
  // ABORTED if an `etag` is given, and the object no longer has it.
  absl::Status Get(const S3Url& url, const std::string& etag, const ByteSink& sink) const;
  // For a small object.
  absl::StatusOr<Response> Get(const S3Url& url) const;

  // The object appears whole or not at all. These return its ETag.
  absl::StatusOr<std::string> Put(const S3Url& url, std::string_view bytes) const;
  absl::StatusOr<std::string> Put(const S3Url& url, const Descriptor& file, int64_t bytes) const;
  // Succeeds if there is none.
  absl::Status Delete(const S3Url& url) const;

  // A multipart upload, for a caller who has others send the parts. The first returns its id.
  absl::StatusOr<std::string> BeginUpload(const S3Url& url) const;
  static Operation PutPart(const std::string& upload, int number, const std::string& sha256);
  absl::StatusOr<std::string> CompleteUpload(const S3Url& url, const std::string& upload,
                                             const std::vector<std::string>& etags) const;
  // Makes one brief attempt, even after a stop.
  absl::Status AbortUpload(const S3Url& url, const std::string& upload) const;

  absl::StatusOr<Request> Sign(const S3Url& url, const Operation& operation) const;

 private:
  struct Shared;

  Client(std::shared_ptr<Shared> shared, RetryPolicy policy)
      : shared_(std::move(shared)), policy_(std::move(policy)) {}

  // Messages name `url`, and the request its bucket alone if that is what `operation` is about.
  absl::StatusOr<Response> Send(const S3Url& url, const Operation& operation, Call call = {},
                                const std::string& header = "") const;
  absl::StatusOr<Response> SendSlice(const S3Url& url, Operation operation,
                                     const FileSlice& slice) const;

  std::shared_ptr<Shared> shared_;
  RetryPolicy policy_;
};

// In seconds since 1970, or 0.
double ParseHttpDate(const std::string& text);

}  // namespace lockstep::rpc::s3
