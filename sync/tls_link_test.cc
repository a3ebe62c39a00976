#include "sync/tls_link.h"

#include <csignal>
#include <thread>

#include "base/clock.h"
#include "base/testing.h"

namespace lockstep::sync {
namespace {

TlsEndpoint WithKey(char letter) {
  std::signal(SIGPIPE, SIG_IGN);
  TlsEndpoint endpoint = Must(TlsEndpoint::Listen("127.0.0.1", ""));
  endpoint.SetKey(std::string(64, letter));
  return endpoint;
}

TEST(TlsLink, TakesOnlyACallerThatHasTheKey) {
  TlsEndpoint listener = WithKey('a');
  const auto stranger = Must(WithKey('b').Connect(listener.address(), 1));
  const auto silent = Must(WithKey('a').Connect(listener.address(), 2));
  const auto member = Must(WithKey('a').Connect(listener.address(), 3));
  std::vector<int> accepted;
  absl::Status refusal;
  for (const Instant end = Now() + std::chrono::minutes(1);
       (accepted.empty() || refusal.ok()) && Now() < end; std::this_thread::yield()) {
    if (refusal.ok()) refusal = stranger->Handshake().status();
    if (accepted.empty()) Must(member->Handshake());
    if (const auto caller = listener.Accept(/*most_waiting=*/8)) accepted.push_back(caller->first);
  }
  EXPECT_THAT(accepted, testing::ElementsAre(3));
  EXPECT_TRUE(absl::IsAborted(refusal));
}

}  // namespace
}  // namespace lockstep::sync
