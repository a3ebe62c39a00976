#include "base/signals.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace lockstep {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<bool> interrupted = false;
std::atomic<int> stop_event = -1;

void OnStopSignal(int number) {
  if (number == SIGINT && interrupted.exchange(true)) _exit(1);
  stop_requested = true;
  eventfd_write(stop_event, 1);
}

}  // namespace

void CatchStopSignals() {
  stop_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  struct sigaction action{};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // nohup works by leaving SIGHUP ignored.
  struct sigaction inherited{};
  sigaction(SIGHUP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool StopRequested() { return stop_requested; }

bool WaitForStop(Duration timeout) {
  pollfd event = {.fd = stop_event, .events = POLLIN};
  poll(&event, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count()));
  return stop_requested;
}

}  // namespace lockstep
