#pragma once

#include <sys/types.h>

#include <csignal>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/file.h"

namespace lockstep {

// A child process that cannot outlive its parent. It has a process group of its own, so that
// Ctrl-C reaches the parent alone, which then stops its children in order.
class ChildProcess {
 public:
  struct Options {
    Path program = "/proc/self/exe";
    // The first is the name that process lists show.
    std::vector<std::string> arguments;
    // NAME=value, set on top of the parent's variables.
    std::vector<std::string> environment;
    int signal_when_orphaned = SIGKILL;
    // Otherwise its standard error is the parent's.
    bool capture_errors = false;
    // The only ones that it may run on. By default, the parent's.
    std::vector<int> cores;
  };

  // The kernel counts the child as orphaned when the calling *thread* ends, so call this from a
  // thread that lives at least as long as the child.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(Options options);

  ChildProcess(const ChildProcess&) = delete;
  // Kills the child if it still runs.
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // A socket whose other end is the child's standard input and output.
  const Descriptor& channel() const { return channel_; }

  // The child's next output, "" if none comes within `timeout`, or OUT_OF_RANGE after its last.
  absl::StatusOr<std::string> Read(Duration timeout) const;

  // What it has written to its captured standard error since the last call. Never waits.
  std::string ReadErrors() const;

  void Signal(int number) const;

  // How it ended ("exited with 1", "was killed by SIGSEGV"), or nothing if it outlasts `timeout`.
  std::optional<std::string> Wait(Duration timeout);

 private:
  ChildProcess(pid_t pid, Descriptor channel, Descriptor errors)
      : pid_(pid), channel_(std::move(channel)), errors_(std::move(errors)) {}

  pid_t pid_;
  Descriptor channel_;
  Descriptor errors_;
  std::optional<std::string> ending_;
};

// The cores that this process may use, given its affinity and its control group's quota.
int AvailableCores();

// The numbers of those in the calling thread's affinity.
std::vector<int> AllowedCores();
// Keeps the calling thread, and all that it starts, to these. A failure would cost only speed.
void KeepToCores(std::span<const int> cores);

// The machine's memory, or its control group's limit.
int64_t TotalMemory();

// Lets the process open as many files and connections as the system allows.
void RaiseDescriptorLimit();

std::string HostName();

// The same for two processes exactly if they are on one running machine and in one namespace of
// this kind ("net", "ipc", "pid").
std::string NamespaceId(const std::string& kind);

}  // namespace lockstep
