#include "history/query.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/clock.h"
#include "base/text.h"
#include "history/annotations.h"
#include "job/fields.h"
#include "job/metrics.h"
#include "job/state.h"

namespace lockstep::history {
namespace {

constexpr auto kResults =
    std::to_array<std::string_view>({"id", "state", "steps", "top1", "top5", "loss", "train_loss",
                                     "speed", "seconds", "workers", "sweep", "tag", "notes"});

// In the spelling that Settings gives.
absl::StatusOr<std::string> KeyOf(std::string_view given, const std::vector<v1::Job>& jobs) {
  const auto has_it = [&](const v1::Job& job) {
    return job.progress().eval().metrics().contains(given);
  };
  if (std::ranges::any_of(jobs, has_it)) return std::string(given);
  if (LooseName(given) == "tags") return "tag";
  for (const std::string_view name : kResults) {
    if (LooseName(name) == LooseName(given)) return std::string(name);
  }
  std::string key;
  const job::MessageType* type = v1::JobSpec::descriptor();
  for (const std::string_view word : absl::StrSplit(given, '.')) {
    const job::Field* field = type != nullptr ? job::FindField(*type, word) : nullptr;
    if (int index = 0; field == nullptr && (key.empty() || !absl::SimpleAtoi(word, &index))) {
      for (const v1::Job& job : jobs | std::views::take(1)) {
        for (const auto& [path, value] : job::Settings(job.spec())) {
          if (path.ends_with(absl::StrCat(".", given)))
            return BadInput(Quoted(given), " is not a whole key; did you mean ", Quoted(path), "?");
        }
      }
      return BadInput(Quoted(given), " is neither a key of a job file nor a result; for those, ",
                      Suggest(given, std::vector<std::string>(kResults.begin(), kResults.end())));
    }
    key = job::Child(key, field != nullptr ? field->name() : word);
    if (field != nullptr) type = field->message_type();
  }
  return key;
}

std::optional<std::string> ValueOf(const v1::Job& job, const std::string& key) {
  const bool is_result =
      std::ranges::count(kResults, key) > 0 || job.progress().eval().metrics().contains(key);
  for (auto& [path, value] : is_result ? ResultsOf(job) : job::Settings(job.spec())) {
    if (path == key) return std::move(value);
  }
  return std::nullopt;
}

std::optional<double> NumberIn(const std::string& text) {
  double number = 0;
  return absl::SimpleAtod(text, &number) && std::isfinite(number) ? std::optional(number)
                                                                  : std::nullopt;
}

// Numbers by value, and before any text.
std::partial_ordering Compare(const std::string& a, const std::string& b) {
  const std::optional<double> first = NumberIn(a);
  const std::optional<double> second = NumberIn(b);
  if (first && second) return *first <=> *second;
  return std::pair(!first, absl::AsciiStrToLower(a)) <=>
         std::pair(!second, absl::AsciiStrToLower(b));
}

bool Meets(const std::optional<std::string>& value, std::string_view relation,
           const std::string& bound) {
  if (!value) return relation == "!=";
  const std::partial_ordering order = Compare(*value, bound);
  const bool equal = order == 0 || fnmatch(bound.c_str(), value->c_str(), FNM_CASEFOLD) == 0;
  if (relation == "!=") return !equal;
  return (relation.ends_with('=') && equal) || (relation[0] == '<' && order < 0) ||
         (relation[0] == '>' && order > 0);
}

// A misspelt state would match no job, and look like an answer.
absl::Status CheckState(const std::string& pattern) {
  std::vector<std::string> states = {"PRUNED"};
  for (int state = 1; state <= v1::JobState_MAX; ++state)
    states.push_back(job::StateName(static_cast<v1::JobState>(state)));
  if (std::ranges::any_of(states, [&](const std::string& it) { return Meets(it, "=", pattern); }))
    return absl::OkStatus();
  return BadInput(Quoted(pattern), " is not a state; ", Suggest(pattern, states));
}

// `tag!=old` asks that none is "old", and any other relation that one meets it.
bool TagsMeet(const v1::Job& job, std::string_view relation, const std::string& bound) {
  const auto meets = [&](const std::string& tag) { return Meets(tag, relation, bound); };
  return relation == "!=" ? std::ranges::all_of(job.tags(), meets)
                          : std::ranges::any_of(job.tags(), meets);
}

}  // namespace

double SecondsOf(const v1::Job& job) {
  if (job.started_at() == 0) return 0;
  const double end = job.state() == v1::JOB_STATE_RUNNING
                         ? UnixSeconds()
                         : std::max(job.finished_at(), job.state_since());
  return std::max(0., end - job.started_at());
}

std::vector<job::Setting> ResultsOf(const v1::Job& job) {
  const v1::Progress& progress = job.progress();
  std::vector<job::Setting> results = {{"id", job.id()}, {"state", ShownState(job)}};
  const auto add = [&](bool known, const char* name, const auto& value) {
    if (known) results.emplace_back(name, absl::StrCat(value));
  };
  add(true, "steps", progress.steps());
  for (const auto& [name, value] : job::Sorted(progress.eval().metrics()))
    add(true, name.c_str(), value);
  add(progress.has_eval(), "loss", progress.eval().loss());
  add(progress.steps() > 0, "train_loss", progress.train_loss());
  add(progress.steps() > 0, "speed", progress.samples_per_second());
  add(job.started_at() > 0, "seconds", SecondsOf(job));
  add(true, "workers", job.workers());
  add(job.has_trial(), "sweep", job.trial().sweep());
  add(!job.notes().empty(), "notes", job.notes());
  for (const std::string& tag : job.tags()) add(true, "tag", tag);
  return results;
}

absl::Status Filter(const std::vector<std::string>& conditions, std::vector<v1::Job>& jobs) {
  for (const std::string_view condition : conditions) {
    const size_t at = std::min(condition.find_first_of("=!<>"), condition.size());
    const std::string_view relation =
        condition.substr(at, condition.substr(at).find('=', 1) == 1 ? 2 : 1);
    if (relation.empty() || relation == "!") {
      return BadInput("expected KEY=VALUE, or one of != < <= > >=, but found ", Quoted(condition));
    }
    ASSIGN_OR_RETURN(const std::string key,
                     KeyOf(absl::StripAsciiWhitespace(condition.substr(0, at)), jobs));
    const std::string bound(absl::StripAsciiWhitespace(condition.substr(at + relation.size())));
    RETURN_IF_ERROR(key == "state" ? CheckState(bound) : absl::OkStatus());
    std::erase_if(jobs, [&](const v1::Job& job) {
      return key == "tag" ? !TagsMeet(job, relation, bound)
                          : !Meets(ValueOf(job, key), relation, bound);
    });
  }
  return absl::OkStatus();
}

absl::Status Sort(const std::string& key, bool reverse, std::vector<v1::Job>& jobs) {
  ASSIGN_OR_RETURN(const std::string path, KeyOf(key, jobs));
  const bool falling = (job::Objective::Parse(path).value_or(job::Objective()).maximise ||
                        path == "speed") != reverse;
  std::map<std::string, std::optional<std::string>> values;
  for (const v1::Job& job : jobs) values[job.id()] = ValueOf(job, path);
  std::ranges::stable_sort(jobs, [&](const v1::Job& one, const v1::Job& other) {
    const std::optional<std::string>& a = values[one.id()];
    const std::optional<std::string>& b = values[other.id()];
    if (!a || !b) return a.has_value() && !b.has_value();
    return falling ? Compare(*a, *b) > 0 : Compare(*a, *b) < 0;
  });
  return absl::OkStatus();
}

std::vector<std::vector<std::string>> DifferingSettings(const std::vector<v1::Job>& jobs) {
  std::vector<std::vector<std::string>> rows;
  std::map<std::string, size_t> places;
  for (size_t column = 1; column <= jobs.size(); ++column) {
    for (auto& [path, value] : job::Settings(jobs[column - 1].spec())) {
      const auto [entry, is_new] = places.try_emplace(path, rows.size());
      if (is_new) rows.emplace_back(jobs.size() + 1)[0] = path;
      rows[entry->second][column] = std::move(value);
    }
  }
  std::erase_if(rows, [](const auto& row) {
    return std::equal(row.begin() + 2, row.end(), row.begin() + 1);
  });
  return rows;
}

}  // namespace lockstep::history
