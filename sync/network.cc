#include "sync/network.h"

#include <algorithm>
#include <utility>

#include "base/process.h"
#include "sync/tls_group.h"
#include "sync/ucc.h"

namespace lockstep::sync {

Network::Network(v1::NetworkChoice choice, bool requires_tls)
    : choice_(std::move(choice)), requires_tls_(requires_tls) {
  ConfigureUcc(requires_tls ? "lo" : choice_.interface(), choice_.ports());
}

absl::StatusOr<std::unique_ptr<ops::Collectives>> Network::Join(
    const RendezvousInfo& rendezvous_info) {
  std::unique_ptr<Rendezvous> rendezvous = NewRendezvous(rendezvous_info);
  if (requires_tls_) {
    const std::string here = NamespaceId("net");
    ASSIGN_OR_RETURN(const std::vector<std::string> places, rendezvous->AllGather(here));
    if (std::ranges::count(places, here) < rendezvous_info.size)
      return NewTlsGroup(std::move(rendezvous), rendezvous_info, choice_.host(), choice_.ports());
  }
  ++ucc_groups_;
  return NewUccGroup(std::move(rendezvous), rendezvous_info);
}

}  // namespace lockstep::sync
