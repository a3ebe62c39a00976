#pragma once

#include <memory>
#include <string>
#include <vector>

#include "history/runs.h"
#include "telemetry/http.h"

namespace lockstep::web {

// The runs as the sender of an `authorization` header may see and change them.
using RunsFor = std::function<std::shared_ptr<history::Runs>(const std::string& authorization)>;

// The page, the JSON that it reads under /api/, and Prometheus's /discovery.
//
// /api/ wants a token if this process has one. Without one it answers only requests for a number,
// for this machine or for one of `own_names`, which keeps other sites out of a browser's way to it.
telemetry::HttpHandler NewSite(RunsFor runs_for, std::vector<std::string> own_names);

}  // namespace lockstep::web
