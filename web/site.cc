#include "web/site.h"

#include <algorithm>
#include <map>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "base/process.h"
#include "rpc/access.h"
#include "web/api.h"
#include "web/assets.h"

namespace lockstep::web {
namespace {

using telemetry::HttpRequest;
using telemetry::HttpResponse;

std::string WithoutPort(const std::string& address) {
  return absl::AsciiStrToLower(address.substr(0, address.find(':')));
}

// A site can point a name of its own at this address, but not a number.
bool IsOwnHost(const std::string& header, const std::vector<std::string>& own_names) {
  const std::string host = WithoutPort(header);
  return header.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos ||
         host == "localhost" || std::ranges::count(own_names, host, WithoutPort) > 0;
}

absl::Status CheckAllowed(const HttpRequest& request, const std::vector<std::string>& own_names) {
  const rpc::Right right = request.method == "POST" ? rpc::Right::kUse : rpc::Right::kView;
  const absl::Status admitted = rpc::Admit(request.Header("authorization"), right).status();
  if (absl::IsUnauthenticated(admitted))
    return absl::UnauthenticatedError("the token is missing or wrong");
  RETURN_IF_ERROR(admitted);
  if (rpc::OwnAuthorization().empty() && !IsOwnHost(request.Header("host"), own_names)) {
    return absl::PermissionDeniedError(
        "this is not the machine's own name; use its address, or set LOCKSTEP_TOKEN or "
        "--advertise");
  }
  // Another site's page cannot add a header without asking first, and nothing here says yes.
  if (request.method == "POST" && request.Header("x-lockstep").empty()) {
    return absl::PermissionDeniedError("a POST needs the header X-Lockstep");
  }
  return absl::OkStatus();
}

HttpResponse Asset(const std::string& path) {
  const std::map<std::string, std::string> types = {{".html", "text/html"},
                                                    {".css", "text/css"},
                                                    {".js", "text/javascript"},
                                                    {".svg", "image/svg+xml"}};
  for (const auto& [name, text] : Assets()) {
    if (name != (path == "/" ? "index.html" : absl::StripPrefix(path, "/"))) continue;
    return {types.at(Path(name).extension()) + "; charset=utf-8", std::string(text)};
  }
  return {.body = "there is no such page\n", .status = 404};
}

}  // namespace

telemetry::HttpHandler NewSite(RunsFor runs_for, std::vector<std::string> own_names) {
  own_names.push_back(HostName());
  return [runs_for = std::move(runs_for),
          own_names = std::move(own_names)](const HttpRequest& request) {
    HttpResponse response;
    if (request.path == "/discovery") {
      response = Discovery(*runs_for(rpc::OwnAuthorization()), request);
    } else if (!request.path.starts_with("/api/")) {
      response = Asset(request.path);
    } else {
      const absl::Status allowed = CheckAllowed(request, own_names);
      // Without a token to match it, the header could hold anything.
      const auto runs =
          runs_for(rpc::OwnAuthorization().empty() ? "" : request.Header("authorization"));
      response = allowed.ok() ? Api(*runs, request) : Failure(allowed);
      if (response.stream) {
        response.stream = [runs, stream = response.stream](const auto& sink) {
          return stream(sink);
        };
      }
    }
    response.headers.insert(
        {{"Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'"},
         {"X-Content-Type-Options", "nosniff"},
         {"Cache-Control", "no-store"}});
    return response;
  };
}

}  // namespace lockstep::web
