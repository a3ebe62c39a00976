#include "history/background_command.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "base/text.h"

namespace lockstep::history {

absl::StatusOr<BackgroundCommand> BackgroundCommand::Start(std::vector<std::string> arguments,
                                                           const Descriptor* input) {
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  // A pipe would break when this process ends.
  Descriptor errors(memfd_create("errors", MFD_CLOEXEC));
  if (nothing.get() < 0 || errors.get() < 0) return ErrnoStatus("cannot start a process");
  std::string name = "lockstep";
  std::vector<char*> words = {name.data()};
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, (input != nullptr ? *input : nothing).get(),
                                   STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, nothing.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors.get(), STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start a process");

  std::packaged_task<void()> reap([pid] { TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0)); });
  BackgroundCommand command(std::move(errors), reap.get_future());
  std::thread(std::move(reap)).detach();
  return command;
}

std::string BackgroundCommand::LastError() const {
  constexpr int64_t kTailBytes = 4096;
  return LastErrorIn(
      errors_.ReadAt(std::max<int64_t>(0, errors_.Stamp().bytes - kTailBytes), kTailBytes)
          .value_or(""));
}

std::string LastErrorIn(std::string_view errors) {
  const std::string_view text = absl::StripTrailingAsciiWhitespace(errors);
  return Printable(absl::StripPrefix(text.substr(text.rfind('\n') + 1), "lockstep: "));
}

}  // namespace lockstep::history
