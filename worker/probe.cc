#include "worker/probe.h"

#include <array>
#include <thread>

#include "base/process.h"
#include "base/text.h"
#include "sync/network.h"
#include "sync/staging.h"
#include "worker/frames.h"

namespace lockstep::worker {
namespace {

using std::chrono_literals::operator""s;

// The seconds that each of `times` swaps of `floats` takes, as rank 0 measures them.
absl::StatusOr<double> TimeSwaps(ops::Collectives& pair, int64_t floats, int times) {
  sync::Inbox memory;
  RETURN_IF_ERROR(memory.Reserve(2 * floats));
  std::array<Range, 2> parts;
  parts[1 - pair.rank()] = {0, floats};
  Instant start;
  for (int i = -1; i < times; ++i) {
    // The first faults the memory in.
    if (i == 0) start = Now();
    RETURN_IF_ERROR(pair.StartAllToAll(memory.data(), parts, memory.data() + floats, parts));
    RETURN_IF_ERROR(pair.Wait());
  }
  memory.data()[0] = static_cast<float>(Seconds(Now() - start) / times);
  RETURN_IF_ERROR(pair.StartBroadcast(memory.part({0, 1}), 0));
  RETURN_IF_ERROR(pair.Wait());
  return memory.data()[0];
}

absl::StatusOr<v1::ProbeResponse> Measure(const v1::ProbeOrders& orders) {
  sync::Network network(orders.network(), orders.requires_tls());
  const sync::RendezvousInfo me = {orders.rendezvous_address(), orders.rendezvous(), orders.rank(),
                                   2, 5s};
  ASSIGN_OR_RETURN(const auto pair, network.Join(me));
  v1::ProbeResponse response;
  response.set_transport(pair->transport());
  ASSIGN_OR_RETURN(double seconds, TimeSwaps(*pair, 1, 20));
  response.set_latency_seconds(seconds);
  int64_t floats = 1 << 14;
  do {
    floats *= 4;
    ASSIGN_OR_RETURN(seconds, TimeSwaps(*pair, floats, 4));
  } while (seconds < 0.05 && floats < 1 << 22);
  response.set_bytes_per_second(static_cast<double>(floats * 4) / seconds);
  // The other side may need this one to go on answering.
  for (const Instant end = Now() + std::chrono::milliseconds(50);
       Now() < end && pair->Poll().ok();) {
    std::this_thread::yield();
  }
  return response;
}

}  // namespace

absl::StatusOr<v1::ProbeResponse> RunProbe(const v1::ProbeOrders& orders,
                                           const std::function<bool()>& cancelled) {
  ASSIGN_OR_RETURN(const auto child, ChildProcess::Start({.arguments = {"lockstep", "prober"}}));
  RETURN_IF_ERROR(child->channel().WriteAll(Frame(orders)));
  const absl::StatusOr<v1::ProbeResult> result =
      AwaitAnswer<v1::ProbeResult>(*child, 20s, cancelled);
  if (absl::IsDeadlineExceeded(result.status())) {
    return absl::AbortedError("the other worker did not answer within 20 seconds");
  }
  if (!result.ok())
    return absl::AbortedError(absl::StrCat("the probe ", result.status().message()));
  if (!result->error().empty()) return absl::AbortedError(result->error());
  return result->response();
}

absl::Status RunProber() {
  ASSIGN_OR_RETURN(const Descriptor channel, TakeOverChannel());
  v1::ProbeOrders orders;
  if (std::string received; !ReadFrame(channel, received, orders)) {
    return BadInput("this is started by a worker, not by hand");
  }
  const absl::StatusOr<v1::ProbeResponse> response = Measure(orders);
  v1::ProbeResult result;
  if (response.ok()) *result.mutable_response() = *response;
  result.set_error(Printable(response.status().message()));
  return channel.WriteAll(Frame(result));
}

}  // namespace lockstep::worker
