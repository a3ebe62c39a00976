#include "coordinator/placement.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace lockstep::coordinator {

bool CanMeet(const v1::Node& a, const v1::Node& b) {
  return a.network_stack() == b.network_stack() || !(a.on_loopback() || b.on_loopback());
}

Nodes LargestGroupThatCanMeet(const Nodes& workers) {
  if (std::ranges::none_of(workers, &v1::Node::on_loopback)) return workers;
  Nodes largest;
  std::map<std::string_view, Nodes> by_stack;
  for (const v1::Node* worker : workers) {
    if (!worker->on_loopback()) largest.push_back(worker);
    by_stack[worker->network_stack()].push_back(worker);
  }
  for (const auto& [stack, group] : by_stack) {
    if (group.size() > largest.size()) largest = group;
  }
  return largest;
}

void Pack(int64_t count, Nodes& workers) {
  std::map<std::string_view, Nodes> by_machine;
  for (const v1::Node* worker : workers) by_machine[worker->machine()].push_back(worker);
  std::multimap<int64_t, Nodes*> by_room;
  for (auto& [machine, idle] : by_machine) by_room.emplace(std::ssize(idle), &idle);
  workers.clear();
  while (!by_room.empty()) {
    const int64_t wanted = std::min(count - std::ssize(workers), by_room.rbegin()->first);
    const Nodes& idle = *by_room.extract(by_room.lower_bound(wanted)).mapped();
    workers.insert(workers.end(), idle.begin(), idle.end());
  }
}

}  // namespace lockstep::coordinator
