#pragma once

#include <memory>
#include <string>

#include "history/runs.h"
#include "telemetry/http.h"

namespace lockstep::web {

// The runs as the sender of an `authorization` header may see and change them.
using RunsFor = std::function<std::shared_ptr<history::Runs>(const std::string& authorization)>;

// The page, the JSON that it reads under /api/, and Prometheus's /discovery. /api/ wants a token.
telemetry::HttpHandler NewSite(RunsFor runs_for);

// With the token in it, unless that is empty.
std::string PageUrl(const std::string& address, const std::string& token);

}  // namespace lockstep::web
