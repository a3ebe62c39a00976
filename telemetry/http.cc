#include "telemetry/http.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>

#include <thread>
#include <utility>

#include <absl/strings/ascii.h>

namespace lockstep::telemetry {
namespace {

void Answer(const HttpHandler& handler, const httplib::Request& from, httplib::Response& to) {
  HttpRequest request = {from.method == "POST" ? "POST" : "GET", from.path};
  request.query.insert(from.params.begin(), from.params.end());
  for (const auto& [name, value] : from.headers)
    request.headers[absl::AsciiStrToLower(name)] = value;
  request.body = from.body;
  HttpResponse response = handler(request);
  to.status = response.status;
  for (const auto& [name, value] : response.headers) to.set_header(name, value);
  if (!response.stream) return to.set_content(std::move(response.body), response.type);
  to.set_chunked_content_provider(
      response.type, [stream = std::move(response.stream)](size_t, httplib::DataSink& sink) {
        const absl::Status status = stream([&](std::string_view chunk) {
          const bool taken = chunk.empty() || sink.write(chunk.data(), chunk.size());
          return taken ? absl::OkStatus() : absl::CancelledError("the client has gone");
        });
        if (status.ok()) sink.done();
        return status.ok();
      });
}

std::unique_ptr<httplib::Server> Open(const HttpIdentity& identity) {
  const auto& [certificate, key] = identity;
  if (key.empty()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(httplib::SSLServer::PemMemory{
      certificate.data(), certificate.size(), key.data(), key.size()});
}

class Server : public HttpServer {
 public:
  Server(HttpHandler handler, const HttpIdentity& identity) : server_(Open(identity)) {
    server_->new_task_queue = [] {
      return new httplib::ThreadPool(/*n=*/1, /*max_n=*/64, /*mqr=*/256);
    };
    // Its default would let a second process share the port.
    server_->set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    server_->set_ipv6_v6only(false);
    server_->set_tcp_nodelay(true);
    // An idle connection would hold a thread.
    server_->set_keep_alive_max_count(1);
    server_->set_read_timeout(5);
    server_->set_write_timeout(30);
    server_->set_payload_max_length(128 << 10);
    const auto answer = std::bind_front(Answer, std::move(handler));
    server_->Get(".*", answer).Post(".*", httplib::Server::Handler(answer));
  }

  ~Server() override { server_->stop(); }

  bool Listen(const std::string& host, int port) {
    port_ = port == 0                           ? server_->bind_to_any_port(host)
            : server_->bind_to_port(host, port) ? port
                                                : -1;
    if (port_ < 0) return false;
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return true;
  }

  int port() const override { return port_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              HttpHandler handler,
                                                              const HttpIdentity& identity) {
  auto server = std::make_unique<Server>(std::move(handler), identity);
  if (!server->Listen(host, port))
    return BadInput("cannot serve HTTP on port ", port, " of ", host);
  return server;
}

}  // namespace lockstep::telemetry
