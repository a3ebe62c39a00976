#include "job/sweep.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_format.h>

#include "base/math.h"
#include "base/portable_math.h"
#include "base/random.h"
#include "base/text.h"
#include "base/unicode.h"
#include "job/complete.h"
#include "job/metrics.h"
#include "job/yaml_reader.h"

namespace lockstep::job {
namespace {

constexpr int64_t kMaxTrials = 10'000;
constexpr int64_t kMaxFileBytes = 1 << 20;
// Over all trials.
constexpr int64_t kMaxSettingsBytes = 64 << 20;

using Parameter = v1::SweepParameter;

const v1::SweepRange& RangeOf(const Parameter& parameter) {
  if (parameter.has_uniform()) return parameter.uniform();
  return parameter.has_log_uniform() ? parameter.log_uniform() : parameter.integer();
}

absl::Status Check(const Parameter& parameter, bool grid) {
  if (parameter.has_values()) return absl::OkStatus();
  if (grid) return BadInput("is a range, which needs `method: random`");
  const double low = RangeOf(parameter).ends(0);
  const double high = RangeOf(parameter).ends(1);
  if (low > high) return BadInput("must give its lower end first");
  if (parameter.has_log_uniform() && low <= 0) return BadInput("must lie above 0");
  if (parameter.has_integer() && (low != std::floor(low) || high != std::floor(high))) {
    return BadInput("must have whole numbers as its ends");
  }
  return absl::OkStatus();
}

std::string Draw(const Parameter& parameter, RandomStream random) {
  if (parameter.has_values()) {
    return parameter.values().values(
        static_cast<int>(random.Below(parameter.values().values_size())));
  }
  const double share = random.Bits() * 0x1p-32;
  const double low = RangeOf(parameter).ends(0);
  const double high = RangeOf(parameter).ends(1);
  if (parameter.has_integer())
    return absl::StrFormat("%.0f", std::floor(low + share * (high - low + 1)));
  // A few digits are easier to read, and to type again.
  return absl::StrFormat("%.4g", parameter.has_uniform()
                                     ? low + share * (high - low)
                                     : low * portable::Exp(share * portable::Log(high / low)));
}

absl::Status Expand(Sweep& sweep) {
  v1::SweepSpec& spec = sweep.spec;
  RETURN_IF_ERROR(ApplyRules(spec));
  const bool grid = spec.method() == "grid";
  if (spec.has_metric()) {
    RETURN_IF_ERROR(At("metric", Objective::Parse(spec.metric()).status()));
  }
  if (grid && spec.has_trials()) return BadInput("trials: applies only to `method: random`");
  int64_t count = grid ? 1 : spec.has_trials() ? spec.trials() : 10;
  for (int i = 0; i < spec.parameters_size(); ++i) {
    const Parameter& parameter = spec.parameters(i);
    RETURN_IF_ERROR(
        At(absl::StrCat("parameters.", i, ": ", parameter.key()), Check(parameter, grid)));
    if (grid) count *= parameter.values().values_size();
    if (count > kMaxTrials) return BadInput("parameters: make over ", Count(kMaxTrials, "trial"));
  }
  for (uint32_t trial = 0; trial < count; ++trial) {
    std::vector<std::string>& settings = sweep.trials.emplace_back();
    // The last parameter changes fastest.
    int64_t period = count;
    for (const Parameter& parameter : spec.parameters()) {
      const auto& values = parameter.values().values();
      if (grid) period /= values.size();
      const RandomStream random(spec.seed(), StreamId(Purpose::kSweep, settings.size()), trial);
      settings.push_back(parameter.key() + "=" +
                         (grid ? values[static_cast<int>(trial / period % values.size())]
                               : Draw(parameter, random)));
      sweep.settings_bytes += std::ssize(settings.back());
      if (sweep.settings_bytes > kMaxSettingsBytes)
        return BadInput("parameters: make over ", FormatBytes(kMaxSettingsBytes), " of settings");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Sweep> Sweep::Load(const Path& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMaxFileBytes);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  return Parse(*bytes, path, Paths::kHere);
}

absl::StatusOr<Sweep> Sweep::Of(v1::SweepSpec spec) {
  if (spec.ByteSizeLong() > kMaxFileBytes)
    return BadInput("the sweep is over the limit of ", FormatBytes(kMaxFileBytes));
  Sweep sweep = {std::move(spec)};
  if (!sweep.spec.has_name()) sweep.spec.set_name("sweep");
  RETURN_IF_ERROR(Expand(sweep));
  return sweep;
}

absl::StatusOr<Sweep> Sweep::Parse(std::string_view bytes, const Path& path, Paths paths) {
  ASSIGN_OR_RETURN(const std::string text, At(path.string(), DecodeText(bytes)));
  Sweep sweep;
  Origins origins;
  RETURN_IF_ERROR(
      ReadMessage({text, path.string(), true, path.parent_path(), paths}, sweep.spec, origins));
  if (!sweep.spec.has_name()) sweep.spec.set_name(Printable(path.stem().string().substr(0, 100)));
  const absl::Status status = Expand(sweep);
  if (!status.ok()) return BadInput(WithOrigin(status.message(), origins, path.string()));
  return sweep;
}

double ScoreOf(const v1::SweepSpec& spec, const v1::Evaluation& evaluation) {
  return Objective::Parse(spec.metric()).value_or(Objective{"loss"}).ScoreOf(evaluation);
}

int64_t Halving::RungAt(int64_t epoch) const {
  if (!rule_.enabled() || epoch < rule_.min_epochs()) return 0;
  int64_t rung = rule_.min_epochs();
  while (rung * rule_.reduction() <= epoch) rung *= rule_.reduction();
  return rung;
}

bool Halving::Passes(int trial, int64_t epoch, double score) {
  const int64_t rung = RungAt(epoch);
  if (rung == 0) return true;
  std::map<int, double>& scores = rungs_[rung];
  if (!scores.try_emplace(trial, score).second) return true;
  const auto better =
      std::ranges::count_if(scores, [&](const auto& entry) { return entry.second > score; });
  return better < CeilDiv(std::ssize(scores), rule_.reduction());
}

}  // namespace lockstep::job
