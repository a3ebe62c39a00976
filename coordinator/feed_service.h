#pragma once

#include <memory>

#include "coordinator/cluster.h"
#include "coordinator/feed_relay.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The gRPC FeedService. The cluster and the relay must outlive it.
std::shared_ptr<grpc::Service> NewFeedService(Cluster& cluster, FeedRelay& relay);

}  // namespace lockstep::coordinator
