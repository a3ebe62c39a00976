#include "graph/hand_over.h"

#include <algorithm>
#include <map>
#include <utility>

namespace lockstep::graph {

void HandOverResults(Graph& graph, std::span<const std::vector<Range>> groups) {
  std::vector<Node> given = std::exchange(graph.nodes(), {});
  // By their first float: the value, and how many nodes it takes.
  std::map<int64_t, std::pair<Value, size_t>> results;
  for (size_t i = 0; i < given.size(); ++i) {
    for (const Value output : given[i].outputs) {
      if (graph.place(output).space != Space::kResult) continue;
      results[graph.place(output).offset / 4] = {output, i + 1};
      graph.SetPlace(output, {});
    }
  }
  size_t done = 0;
  const auto run_until = [&](size_t end) {
    while (done < end) graph.nodes().push_back(std::move(given[done++]));
  };
  for (const std::vector<Range>& group : groups) {
    for (const Range floats : group) run_until(results.at(floats.begin).second);
    for (const Range floats : group) {
      const Value value = results.at(floats.begin).first;
      graph.nodes().push_back({HandOver{}, {value}, {graph.NewValue(graph.type(value))}});
    }
  }
}

}  // namespace lockstep::graph
