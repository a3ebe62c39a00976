#pragma once

#include "history/runs.h"
#include "telemetry/http.h"

// What the page reads. It belongs to the page, and changes with it; programs should use gRPC.

namespace lockstep::web {

telemetry::HttpResponse Api(history::Runs& runs, const telemetry::HttpRequest& request);

// For Prometheus's http_sd_configs: the coordinator and every node.
telemetry::HttpResponse Discovery(history::Runs& runs, const telemetry::HttpRequest& request);

telemetry::HttpResponse Failure(const absl::Status& status);

}  // namespace lockstep::web
