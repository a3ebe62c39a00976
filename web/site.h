#pragma once

#include <memory>
#include <string>
#include <vector>

#include "history/runs.h"
#include "telemetry/http.h"

namespace lockstep::web {

// The page, the JSON that it reads under /api/, and Prometheus's /discovery.
//
// /api/ wants the token if there is one. Without one it answers only requests for a number, for
// this machine or for one of `own_names`, which keeps other sites out of a browser's way to it.
telemetry::HttpHandler NewSite(std::shared_ptr<history::Runs> runs,
                               std::vector<std::string> own_names);

}  // namespace lockstep::web
