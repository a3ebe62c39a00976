#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "base/process.h"

namespace lockstep::data {

// The files of python/lockstep/_text, and of _table.
using PythonSources = std::map<std::string_view, std::string_view>;
PythonSources TextSources();
PythonSources TableSources();

// One of those two packages in a process of its own, which answers requests.
class PythonProcess {
 public:
  struct Package {
    const char* name;
    // For messages: "text is tokenised", and the arguments of `pip install`.
    const char* purpose;
    const char* requirements;
  };

  static absl::StatusOr<PythonProcess> Start(const Package& package);

  // `progress` hears of the share that is done.
  absl::StatusOr<nlohmann::json> Ask(const nlohmann::json& request,
                                     const std::function<void(double)>& progress = nullptr);

 private:
  PythonProcess(const Package& package, TemporaryFolder code);

  absl::StatusOr<std::string> NextLine();
  absl::Status Lacking(std::string_view what) const;

  Package package_;
  Path python_;
  TemporaryFolder code_;
  std::unique_ptr<ChildProcess> process_;
  std::string received_;
  // The end of its standard error.
  std::string errors_;
};

}  // namespace lockstep::data
