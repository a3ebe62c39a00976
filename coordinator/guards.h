#pragma once

#include "coordinator/readers.h"
#include "coordinator/streams.h"
#include "coordinator/throttle.h"

namespace lockstep::coordinator {

// What keeps one client from using the coordinator up, or from another's files. Nodes are not
// throttled.
struct Guards {
  Throttle throttle;
  Streams streams;
  ArtifactReaders readers;
};

}  // namespace lockstep::coordinator
