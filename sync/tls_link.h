#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/file.h"
#include "rpc/address.h"

struct ssl_st;      // NOLINT(readability-identifier-naming): OpenSSL's name.
struct ssl_ctx_st;  // NOLINT(readability-identifier-naming)

// TLS 1.3 between the ranks of one group, which prove themselves to each other with the group's
// own pre-shared key. Nothing here blocks, and a lost peer is ABORTED.

namespace lockstep::sync {

class TlsLink {
 public:
  TlsLink(const TlsLink&) = delete;
  ~TlsLink();

  // Whether both sides have shown the key.
  absl::StatusOr<bool> Handshake();
  // These move what they can, and take that off the front of `bytes`.
  absl::Status Send(std::span<const std::byte>& bytes);
  absl::Status Receive(std::span<std::byte>& bytes);

 private:
  friend class TlsEndpoint;

  TlsLink(Descriptor socket, ssl_ctx_st* context, std::string key, int caller);

  // OK if it has only to wait.
  absl::Status Explain(int result) const;

  const Descriptor socket_;
  ssl_st* const ssl_;
  const std::string key_;
  // The rank that made the connection.
  int caller_;
};

class TlsEndpoint {
 public:
  // `ports` is "FIRST-LAST", or empty for any.
  static absl::StatusOr<TlsEndpoint> Listen(const std::string& host, const std::string& ports);

  const rpc::Address& address() const { return address_; }
  void SetKey(std::string key) { key_ = std::move(key); }

  absl::StatusOr<std::unique_ptr<TlsLink>> Connect(const rpc::Address& peer, int own_rank) const;

  // A link that has shown the key, with its caller's rank. Strangers are dropped, as are all but
  // the latest `most_waiting` callers.
  std::optional<std::pair<int, std::unique_ptr<TlsLink>>> Accept(size_t most_waiting);

 private:
  TlsEndpoint();

  std::shared_ptr<ssl_ctx_st> context_;
  Descriptor listener_;
  rpc::Address address_;
  std::string key_;
  std::list<std::unique_ptr<TlsLink>> callers_;
};

}  // namespace lockstep::sync
