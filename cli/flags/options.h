#pragma once

#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "cli/commands/arguments.h"
#include "cli/commands/commands.h"

// Options that several commands have.
namespace lockstep::cli {

inline void AddSettings(CLI::App& command, std::vector<std::string>& settings) {
  command
      .add_option("--set", settings,
                  "Override a key of the job file, as in optimizer.lr=0.1; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

inline void AddJob(CLI::App& command, JobArguments& job) {
  command.add_option("JOB.yaml", job.file, "The job file")->type_name("");
  command
      .add_option("--from", job.from, "Use the settings of an earlier job instead of a job file")
      ->type_name("ID");
  AddSettings(command, job.settings);
  command
      .add_option("--resume", job.resume,
                  "Resume from the latest checkpoint in a run's folder, or from a checkpoint file")
      ->type_name("DIR|FILE");
}

template <class Number>
CLI::Option* AddCount(CLI::App& command, const std::string& flag, Number& value, int most,
                      const std::string& help) {
  return command.add_option(flag, value, help)
      ->type_name("N")
      ->check(CLI::Range(1, most).description(""));
}

template <class Address>
void AddCoordinator(CLI::App& command, Address& address) {
  command.add_option("--coordinator", address, "The coordinator's address")
      ->type_name("HOST:PORT")
      ->envname("LOCKSTEP_COORDINATOR")
      ->default_str(kDefaultCoordinator);
}

inline CLI::Option* AddList(CLI::App& command, const std::string& flag,
                            std::vector<std::string>& values, const std::string& type,
                            const std::string& help) {
  return command.add_option(flag, values, help)->type_name(type)->allow_extra_args(false);
}

inline void AddTrustedNetwork(CLI::App& command, bool& trusted) {
  command.add_flag(
      "--trusted-network", trusted,
      "Allow gradients to cross between machines unencrypted, so that NCCL and UCC can be used");
}

inline CLI::Option* AddSize(CLI::App& command, const std::string& name, int64_t& bytes,
                            const std::string& help) {
  return command.add_option(name, bytes, help)
      ->type_name("SIZE")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
}

}  // namespace lockstep::cli
