#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <thread>

#include "base/cgroup.h"

namespace lockstep {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

void InheritOtherVariables(std::vector<std::string>& variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    if (std::ranges::none_of(variables, [&](const auto& set) { return set.starts_with(name); })) {
      variables.emplace_back(inherited);
    }
  }
}

// glibc has these names only from 2.32.
std::string SignalName(int number) {
  const std::map<int, std::string> names = {{SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"},
                                            {SIGILL, "ILL"},   {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},
                                            {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGSEGV, "SEGV"},
                                            {SIGTERM, "TERM"}, {SIGXCPU, "XCPU"}};
  return names.contains(number) ? "SIG" + names.at(number) : absl::StrCat("signal ", number);
}

std::string DescribeEnding(int status) {
  if (WIFEXITED(status)) return absl::StrCat("exited with ", WEXITSTATUS(status));
  return absl::StrCat("was killed by ", SignalName(WTERMSIG(status)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(Options options) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return ErrnoStatus("cannot create a socket");
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  const timeval timeout = {.tv_sec = 10};
  setsockopt(ours.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);

  ends = {-1, -1};
  if (options.capture_errors && pipe2(ends.data(), O_CLOEXEC) != 0) {
    return ErrnoStatus("cannot create a pipe");
  }
  Descriptor errors(ends[0]);
  const Descriptor their_errors(ends[1]);
  if (options.capture_errors) fcntl(errors.get(), F_SETFL, O_NONBLOCK);

  InheritOtherVariables(options.environment);
  const std::vector<char*> arguments = NullTerminated(options.arguments);
  const std::vector<char*> environment = NullTerminated(options.environment);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return ErrnoStatus("cannot start a process");
  if (pid == 0) {
    // Other threads may have held locks at the fork, so only plain system calls are safe here.
    signal(options.signal_when_orphaned, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, options.signal_when_orphaned);
    if (getppid() != parent) _exit(1);
    setpgid(0, 0);
    if (!options.cores.empty()) KeepToCores(options.cores);
    // A background group that writes to the terminal could otherwise be stopped.
    signal(SIGTTOU, SIG_IGN);
    dup2(theirs.get(), STDIN_FILENO);
    dup2(theirs.get(), STDOUT_FILENO);
    if (options.capture_errors) dup2(their_errors.get(), STDERR_FILENO);
    execve(options.program.c_str(), arguments.data(), environment.data());
    _exit(127);
  }
  return std::unique_ptr<ChildProcess>(new ChildProcess(pid, std::move(ours), std::move(errors)));
}

ChildProcess::~ChildProcess() {
  Signal(SIGKILL);
  Wait(10s);
}

absl::StatusOr<std::string> ChildProcess::Read(Duration timeout) const {
  pollfd readable = {.fd = channel_.get(), .events = POLLIN};
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  if (poll(&readable, 1, static_cast<int>(std::max<int64_t>(milliseconds, 0))) <= 0) return "";
  absl::StatusOr<std::string> bytes = channel_.Read(1 << 16);
  if (!bytes.ok() || bytes->empty()) return absl::OutOfRangeError("the process closed its output");
  return bytes;
}

std::string ChildProcess::ReadErrors() const { return errors_.Read(1 << 16).value_or(""); }

void ChildProcess::Signal(int number) const {
  if (!ending_) kill(pid_, number);
}

std::optional<std::string> ChildProcess::Wait(Duration timeout) {
  const Instant deadline = Now() + timeout;
  while (!ending_) {
    int status = 0;
    const pid_t ended = waitpid(pid_, &status, WNOHANG);
    if (ended == pid_) {
      ending_ = DescribeEnding(status);
    } else if (ended < 0 && errno == ECHILD) {
      ending_ = "ended";
    } else if (Now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(2ms);
    }
  }
  return ending_;
}

std::vector<int> AllowedCores() {
  cpu_set_t set;
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void KeepToCores(std::span<const int> cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

int AvailableCores() {
  int cores = static_cast<int>(AllowedCores().size());
  if (cores == 0) cores = static_cast<int>(std::thread::hardware_concurrency());
  if (const std::optional<double> quota = CgroupLimits::Read().cores)
    cores = static_cast<int>(std::min<double>(cores, std::ceil(*quota)));
  return std::max(cores, 1);
}

int64_t TotalMemory() {
  const int64_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(machine, CgroupLimits::Read().memory_bytes.value_or(machine));
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string NamespaceId(const std::string& kind) {
  std::string boot = HostName();
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return boot + " " + std::filesystem::read_symlink("/proc/self/ns/" + kind, ignored).string();
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace lockstep
