#include "rpc/direct_transfers.h"

#include <algorithm>
#include <vector>

#include "base/log.h"
#include "base/sha256.h"
#include "lockstep/v1/transfer.grpc.pb.h"
#include "rpc/long_call.h"
#include "rpc/s3/parts.h"

namespace lockstep::rpc {
namespace {

using Transfers = v1::TransferService::Stub;

// For calls in which the coordinator does not wait for its store, and for those in which it does,
// with deadlines of its own.
constexpr std::chrono::seconds kBriefCall(5);
constexpr std::chrono::hours kStoreCall(2);

// The coordinator, for one caller.
class Signer {
 public:
  Signer(const std::shared_ptr<grpc::Channel>& channel, const DirectTransfers::Caller& caller)
      : stub_(v1::TransferService::NewStub(channel)), caller_(caller) {}

  template <class Request, class Response>
  absl::StatusOr<Response> Call(grpc::Status (Transfers::*method)(grpc::ClientContext*,
                                                                  const Request&, Response*),
                                const Request& request, Duration timeout = kBriefCall) const {
    LongCall call(timeout, caller_.stop, caller_.authorization);
    Response response;
    RETURN_IF_ERROR(call.Outcome((*stub_.*method)(&call.context, request, &response)));
    return response;
  }

  // There is another way, so it does not try for long.
  absl::StatusOr<s3::RetryPolicy> Policy() const {
    ASSIGN_OR_RETURN(s3::RetryPolicy policy, s3::RetryPolicy::Usual());
    policy.budget = policy.timeout;
    policy.stop = caller_.stop;
    return policy;
  }

 private:
  const std::unique_ptr<Transfers> stub_;
  const DirectTransfers::Caller& caller_;
};

s3::Request AsHttp(const v1::SignedRequest& given) {
  return {given.method(), given.url(), {given.headers().begin(), given.headers().end()}};
}

struct FileHashes {
  std::string whole;
  std::vector<std::string> parts;
};

// In one pass, so that the store takes only the bytes that the artifact is named after.
absl::StatusOr<FileHashes> HashInParts(const Descriptor& file, int64_t bytes,
                                       const std::function<bool()>& stop) {
  FileHashes hashes;
  Sha256 whole;
  const int64_t size = s3::PartBytes(bytes);
  for (int64_t offset = 0; offset < bytes; offset += size) {
    Sha256 part;
    RETURN_IF_ERROR(s3::ReadSlice({&file, offset, std::min(size, bytes - offset)}, stop,
                                  [&](std::string_view piece) {
                                    whole.Add(piece);
                                    part.Add(piece);
                                  }));
    hashes.parts.push_back(part.Finish());
  }
  hashes.whole = whole.Finish();
  return hashes;
}

absl::StatusOr<std::string> UploadInParts(const Signer& signer, const Descriptor& file,
                                          int64_t bytes) {
  ASSIGN_OR_RETURN(const s3::RetryPolicy policy, signer.Policy());
  ASSIGN_OR_RETURN(const FileHashes hashes, HashInParts(file, bytes, policy.stop));
  v1::BeginUploadRequest begin;
  begin.set_sha256(hashes.whole);
  ASSIGN_OR_RETURN(const auto begun, signer.Call(&Transfers::BeginUpload, begin, kStoreCall));
  const auto send = [&](int number, const s3::FileSlice& part, const s3::RetryPolicy& own) {
    const auto prepare = [&]() -> absl::StatusOr<s3::Request> {
      v1::SignPartRequest request;
      request.set_upload(begun.upload());
      request.set_number(number);
      request.set_sha256(hashes.parts[number - 1]);
      ASSIGN_OR_RETURN(const auto response, signer.Call(&Transfers::SignPart, request));
      return AsHttp(response.request());
    };
    return s3::Perform({.prepare = prepare, .slice = part}, own);
  };
  const absl::StatusOr<std::vector<std::string>> etags = s3::SendParts(file, bytes, policy, send);
  v1::FinishUploadRequest finish;
  finish.set_upload(begun.upload());
  if (etags.ok()) finish.mutable_etags()->Assign(etags->begin(), etags->end());
  const absl::Status finished = signer.Call(&Transfers::FinishUpload, finish, kStoreCall).status();
  RETURN_IF_ERROR(etags.ok() ? finished : etags.status());
  return hashes.whole;
}

}  // namespace

std::optional<std::string> DirectTransfers::Upload(const Path& file, const Caller& caller) {
  const absl::StatusOr<Descriptor> opened = OpenForReading(file);
  if (!opened.ok() || Now() < next_try_.load()) return std::nullopt;
  const Signer signer(channel_, caller);
  v1::RouteUploadRequest request;
  request.set_bytes(opened->Stamp().bytes);
  const auto route = signer.Call(&Transfers::RouteUpload, request);
  if (!route.ok() || !route->direct()) return std::nullopt;
  absl::StatusOr<std::string> sha256 = UploadInParts(signer, *opened, request.bytes());
  Note(sha256.status());
  return sha256.ok() ? std::optional(*std::move(sha256)) : std::nullopt;
}

bool DirectTransfers::Read(const std::string& sha256, const Caller& caller, const ByteSink& sink) {
  if (Now() < next_try_.load()) return false;
  const Signer signer(channel_, caller);
  bool is_offered = false;
  const auto prepare = [&]() -> absl::StatusOr<s3::Request> {
    v1::SignDownloadRequest request;
    request.set_sha256(sha256);
    const auto response = signer.Call(&Transfers::SignDownload, request);
    is_offered = response.ok() && response->has_request();
    if (!is_offered) return absl::NotFoundError("it is not on offer");
    return AsHttp(response->request());
  };
  bool sink_failed = false;
  const auto take = [&](std::string_view bytes) {
    absl::Status status = sink(bytes);
    sink_failed = !status.ok();
    return status;
  };
  const absl::StatusOr<s3::RetryPolicy> policy = signer.Policy();
  const absl::Status status =
      policy.ok() ? s3::Perform({.prepare = prepare, .sink = take}, *policy).status()
                  : policy.status();
  if (is_offered && !sink_failed) Note(status);
  return status.ok();
}

void DirectTransfers::Note(const absl::Status& outcome) {
  if (outcome.ok()) has_warned_ = false;
  // These say nothing of the way to the store.
  if (outcome.ok() || absl::IsCancelled(outcome) || absl::IsNotFound(outcome) ||
      absl::IsFailedPrecondition(outcome)) {
    return;
  }
  next_try_ = Now() + 2 * s3::RetryPolicy::Usual().value_or(s3::RetryPolicy()).timeout;
  if (!has_warned_.exchange(true))
    Warn("cannot use the store directly: ", outcome.message(), "; going through the coordinator");
}

}  // namespace lockstep::rpc
