#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/status.h"

namespace lockstep::telemetry {

struct HttpRequest {
  std::string Query(const std::string& name) const {
    return query.contains(name) ? query.at(name) : "";
  }
  // By its name in lower case.
  std::string Header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }

  // GET or POST. A HEAD comes as a GET.
  std::string method;
  std::string path;
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;
  std::string body;
};

struct HttpResponse {
  std::string type = "text/plain; charset=utf-8";
  std::string body;
  int status = 200;
  std::map<std::string, std::string> headers;
  // In place of a body. An error breaks the connection, so that no client takes a part for all.
  std::function<absl::Status(const ByteSink&)> stream;
};

// Called from several threads.
using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;

// In PEM. Both are empty for plain HTTP.
struct HttpIdentity {
  std::string certificate;
  std::string key;
};

// Serves until it is destroyed. A request's body is at most 128 KiB, and a client that stalls is
// dropped.
class HttpServer {
 public:
  // Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           HttpHandler handler,
                                                           const HttpIdentity& identity);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace lockstep::telemetry
