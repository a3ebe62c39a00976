#include "cli/output/help.h"

#include <array>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

namespace lockstep::cli {
namespace {

constexpr auto kExamples = std::to_array<std::string_view>({
    "train job.yaml --workers 2 --out run",
    "train job.yaml --set optimizer.lr=0.01 --set precision=bf16",
    "evaluate run --set data.path=more-photos",
    "predict run new.jpg",
    "predict run --text 'A slow start, but worth it.'",
    "generate run --prompt 'Name three colours.' --temperature 0.7 --seed 1",
    "inspect job.yaml",
    "export run --onnx model.onnx",
    "export run --hf my-model",
    "models --json",
    "dataset mnist",
    "examples",
    "keys",
    "ui --http 127.0.0.1:7119",
    "replay run --step 120",
    "verify run --from-step 2000 --steps 500",
    "submit job.yaml --set workers.max=8",
    "submit job.yaml --set data.path=photos --upload-data",
    "status 7",
    "watch 7",
    "logs 7 --follow",
    "pause 7",
    "resume 7",
    "cancel 7",
    "priority 7 -- -10",
    "fetch 7 --out run",
    "delete 7 8 --artifacts",
    "jobs --where 'top1>0.9' --sort top1",
    "compare 7 8",
    "curves 7 8",
    "profile 7 --steps 50",
    "sweep sweep.yaml",
    "sweep sweep.yaml --detach",
    "sweep --watch 3",
    "sweeps",
    "annotate 7 8 --tag baseline --notes 'Before the new labels.'",
    "workers",
    "doctor --cluster",
    "drain gpu-host-3",
    "drain gpu-host-3 --undo",
    "label gpu-host-3 zone=a ssd-",
    "backup /backups/lockstep",
    "credentials secrets --host lockstep.example.org --user alice",
    "coordinator --listen 0.0.0.0:7117 --http 0.0.0.0:7118 --credentials cluster.json",
    "worker --coordinator head:7117 --listen 0.0.0.0:0 --credentials cluster.json --data-root "
    "/data",
    "server --coordinator head:7117 --listen 0.0.0.0:0 --credentials cluster.json",
    "completion bash",
});

std::string ForBash(const std::vector<CommandWords>& commands) {
  std::string names;
  std::string cases;
  for (const CommandWords& command : commands) {
    absl::StrAppend(&names, command.name, " ");
    absl::StrAppend(&cases, "    ", command.name, ") words='--",
                    absl::StrJoin(command.flags, " --"), "' ;;\n");
  }
  return absl::StrCat(R"(_lockstep() {
  local word=${COMP_WORDS[COMP_CWORD]} words=
  case ${COMP_WORDS[1]} in
)",
                      cases, R"sh(  esac
  [[ $word == -* ]] || words=
  if ((COMP_CWORD == 1)); then words=')sh",
                      names, R"sh(--help --version'; fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _lockstep lockstep)sh");
}

std::string ForFish(const std::vector<CommandWords>& commands) {
  std::vector<std::string> lines;
  for (const auto& [name, help, flags] : commands) {
    lines.push_back(absl::StrCat("complete -c lockstep -f -n __fish_use_subcommand -a ", name,
                                 " -d '", absl::StrReplaceAll(help, {{"'", "\\'"}}), "'"));
    for (const std::string& flag : flags) {
      lines.push_back(absl::StrCat("complete -c lockstep -n '__fish_seen_subcommand_from ", name,
                                   "' -l ", flag));
    }
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace

std::string ExamplesOf(std::string_view command) {
  std::string text;
  for (const std::string_view example : kExamples) {
    if (example.substr(0, example.find(' ')) == command)
      absl::StrAppend(&text, "\n  lockstep ", example);
  }
  return text.empty() ? text : "EXAMPLES:" + text;
}

std::string CompletionScript(std::string_view shell, const std::vector<CommandWords>& commands) {
  if (shell == "fish") return ForFish(commands);
  return (shell == "zsh" ? "autoload -Uz bashcompinit && bashcompinit\n" : "") + ForBash(commands);
}

}  // namespace lockstep::cli
