#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/file.h"
#include "base/signals.h"
#include "cli/flags/command_line.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/fetch/s3_mirror.h"
#include "ops/cpu/runtime/instruction_set.h"
#include "rpc/channel.h"
#include "rpc/chunks.h"

namespace lockstep::cli {
namespace {

Exit Main(int argc, char** argv) {
  // A peer that has gone, or a file over its limit, is an error to report, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  CatchStopSignals();
  rpc::SilenceLibraryLogs();
  rpc::KeepChunkBuffers();
  CommandLine command_line;
  AddLocalCommands(command_line);
  AddClusterCommands(command_line);
  AddServiceCommands(command_line);
  const absl::Status limited =
      At("LOCKSTEP_CPU", ops::cpu::LimitInstructionSet(Environment("LOCKSTEP_CPU")));
  const Result result = limited.ok() ? command_line.Run(argc, argv) : limited;
  if (std::ferror(stdout) != 0) {
    PrintError("cannot write to standard output");
    return Exit::kFailed;
  }
  if (result.ok()) return *result;
  const std::string message = data::WithS3Names(result.status().message());
  // Python raises it instead, in its own words.
  if (!command_line.attached() || !command_line.json()) PrintError(message);
  if (command_line.json()) Print(ErrorJson(message, result.status().code()));
  const bool is_refused = IsBadInput(result.status()) || absl::IsAlreadyExists(result.status());
  return is_refused ? Exit::kBadInput : Exit::kFailed;
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  const lockstep::cli::Exit code = lockstep::cli::Main(argc, argv);
  // gRPC's threads are still ending, and OpenSSL's exit handler would free what they free.
  std::fflush(nullptr);
  std::quick_exit(static_cast<int>(code));
}
