#include "web/settings_table.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "job/changes.h"

namespace lockstep::web {

SettingsTable SettingsTable::Of(const std::vector<v1::Job>& jobs) {
  SettingsTable table = {.own = std::vector<std::vector<Entry>>(jobs.size())};
  // By key, and then by value: the jobs that have it.
  std::unordered_map<std::string, std::map<std::string, std::vector<size_t>>> holders;
  for (size_t i = 0; i < jobs.size(); ++i) {
    for (auto& [key, value] : job::Settings(jobs[i].spec())) {
      // These have columns of their own.
      if (key == "name" || key == "project" || key == "tags") continue;
      const auto [entry, is_new] = holders.try_emplace(key);
      if (is_new) table.usual.emplace_back(key, std::nullopt);
      entry->second[std::move(value)].push_back(i);
    }
  }
  for (auto& [key, usual] : table.usual) {
    const auto& values = holders.at(key);
    const auto commonest =
        std::ranges::max_element(values, {}, [](const auto& it) { return it.second.size(); });
    if (2 * commonest->second.size() > jobs.size()) usual = commonest->first;
    std::vector<bool> is_set(jobs.size());
    for (const auto& [value, holding] : values) {
      for (const size_t i : holding) {
        is_set[i] = true;
        if (value != usual) table.own[i].emplace_back(key, value);
      }
    }
    for (size_t i = 0; usual && i < jobs.size(); ++i) {
      if (!is_set[i]) table.own[i].emplace_back(key, std::nullopt);
    }
  }
  return table;
}

}  // namespace lockstep::web
