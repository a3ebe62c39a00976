#include "base/signals.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

namespace lockstep {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<bool> interrupted = false;
std::atomic<int> stop_event = -1;

void OnStopSignal(int number) {
  if (number == SIGINT && interrupted.exchange(true)) _exit(1);
  RequestStop();
}

int Milliseconds(Duration timeout) {
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count());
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

void IgnoreStopSignals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
}

void StopAtEndOfInput() {
  std::thread([] {
    const Descriptor input(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
    while (!input.Read(256).value_or("").empty()) {
    }
    RequestStop();
  }).detach();
}

void RequestStop() {
  stop_requested = true;
  eventfd_write(stop_event, 1);
}

bool StopRequested() { return stop_requested; }

bool WaitForStop(Duration timeout) {
  pollfd event = {.fd = stop_event, .events = POLLIN};
  poll(&event, 1, Milliseconds(timeout));
  return stop_requested;
}

WakeUp::WakeUp() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void WakeUp::Ring() const { eventfd_write(event_.get(), 1); }

void WakeUp::Wait(Duration timeout, const Descriptor* other) const {
  std::array watched = {pollfd{.fd = event_.get(), .events = POLLIN},
                        pollfd{.fd = other != nullptr ? other->get() : -1, .events = POLLIN}};
  poll(watched.data(), watched.size(), Milliseconds(timeout));
  eventfd_t rings = 0;
  eventfd_read(event_.get(), &rings);
}

}  // namespace lockstep
