#include "web/site.h"

#include <map>
#include <utility>

#include <absl/strings/strip.h>

#include "rpc/access.h"
#include "web/api.h"
#include "web/assets.h"

namespace lockstep::web {
namespace {

using telemetry::HttpRequest;
using telemetry::HttpResponse;

// Samples' images come as data. The hash is of no text: the chart library adds an empty style
// element, and then its rules one by one.
constexpr char kContentPolicy[] =
    "default-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    "form-action 'none'; frame-ancestors 'none'";

absl::Status CheckAllowed(const HttpRequest& request) {
  const rpc::Right right = request.method == "POST" ? rpc::Right::kUse : rpc::Right::kView;
  const absl::Status admitted = rpc::Admit(request.Header("authorization"), right).status();
  if (absl::IsUnauthenticated(admitted))
    return absl::UnauthenticatedError("the token is missing or wrong");
  RETURN_IF_ERROR(admitted);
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
    HttpResponse response = {types.at(Path(name).extension()) + "; charset=utf-8",
                             std::string(text)};
    // It is large, and any release of it serves.
    if (name == "plotly.min.js") response.headers["Cache-Control"] = "max-age=86400";
    return response;
  }
  return {.body = "there is no such page\n", .status = 404};
}

}  // namespace

telemetry::HttpHandler NewSite(RunsFor runs_for) {
  return [runs_for = std::move(runs_for)](const HttpRequest& request) {
    HttpResponse response;
    if (request.path == "/discovery") {
      response = Discovery(*runs_for(rpc::OwnAuthorization()), request);
    } else if (!request.path.starts_with("/api/")) {
      response = Asset(request.path);
    } else {
      const absl::Status allowed = CheckAllowed(request);
      const auto runs = runs_for(allowed.ok() ? request.Header("authorization") : "");
      response = allowed.ok() ? Api(*runs, request) : Failure(allowed);
      if (response.stream) {
        response.stream = [runs, stream = response.stream](const auto& sink) {
          return stream(sink);
        };
      }
    }
    response.headers.insert({{"Content-Security-Policy", kContentPolicy},
                             {"X-Content-Type-Options", "nosniff"},
                             {"Referrer-Policy", "no-referrer"},
                             {"Cache-Control", "no-store"}});
    return response;
  };
}

std::string PageUrl(const std::string& address, const std::string& token) {
  return absl::StrCat(rpc::OwnCredentials() != nullptr ? "https://" : "http://", address,
                      token.empty() ? "" : "/?token=", token);
}

}  // namespace lockstep::web
