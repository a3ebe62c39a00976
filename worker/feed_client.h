#pragma once

#include <memory>
#include <string>

#include "data/pipeline/feed.h"

namespace lockstep::worker {

// A job's feed, by way of the coordinator at this address. It asks until it is stopped, since the
// coordinator pauses a job whose feed has gone.
std::shared_ptr<data::Feed> NewFeedClient(const std::string& coordinator, std::string job);

}  // namespace lockstep::worker
