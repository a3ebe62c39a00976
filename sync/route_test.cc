#include "sync/route.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/random.h"
#include "base/testing.h"

namespace lockstep::sync {
namespace {

// Neither commutative nor associative, so only the one tree gives its result.
uint64_t Plus(uint64_t left, uint64_t right) {
  return (left ^ left >> 29) * 0x9E3779B97F4A7C15 + right;
}

uint64_t SumOf(Range shards, int64_t index) {
  if (shards.size() == 1) return shards.begin * 1'000'003 + index + 1;
  const int64_t middle = ops::Middle(shards);
  return Plus(SumOf({shards.begin, middle}, index), SumOf({middle, shards.end}, index));
}

// Follows its route, with integers for floats.
struct Rank {
  uint64_t& At(Store store, int64_t index) {
    if (store.kind == Store::Kind::kOwn) return own.at(store.index).at(index);
    if (store.kind == Store::Kind::kTotal) return total.at(index);
    return inbox.at(store.index + index - store.first);
  }

  void Add(const Merge& merge) {
    for (int64_t index = merge.floats.begin; index < merge.floats.end; ++index) {
      std::vector<Store> terms = merge.terms;
      for (const auto [into, from] : merge.additions) {
        At(merge.spares[into], index) = Plus(At(terms[into], index), At(terms[from], index));
        terms[into] = merge.spares[into];
      }
      At(merge.result, index) = At(terms[0], index);
    }
  }

  Route route;
  std::vector<std::vector<uint64_t>> own;
  std::vector<uint64_t> inbox;
  std::vector<uint64_t> total;
  int64_t sent_floats = 0;
  int64_t messages = 0;
};

void RunRound(std::vector<Rank>& ranks, size_t number) {
  std::map<std::tuple<int, int, int64_t, int64_t>, std::vector<uint64_t>> in_flight;
  for (int me = 0; me < std::ssize(ranks); ++me) {
    Rank& rank = ranks[me];
    const Round& round = rank.route.rounds.at(number);
    for (const Merge& merge : round.merges) rank.Add(merge);
    std::set<int> peers;
    for (const auto& [peer, floats, store] : round.sends) {
      ASSERT_TRUE(peers.insert(peer).second);
      ASSERT_EQ(std::tie(store.kind, store.index),
                std::tie(round.sends[0].store.kind, round.sends[0].store.index));
      std::vector<uint64_t>& message = in_flight[{me, peer, floats.begin, floats.end}];
      for (int64_t i = floats.begin; i < floats.end; ++i) message.push_back(rank.At(store, i));
      rank.sent_floats += floats.size();
      ++rank.messages;
    }
  }
  for (int me = 0; me < std::ssize(ranks); ++me) {
    for (const auto& [peer, floats, store] : ranks[me].route.rounds[number].receives) {
      const auto message = in_flight.extract({peer, me, floats.begin, floats.end});
      ASSERT_TRUE(message);
      for (int64_t i = 0; i < floats.size(); ++i) {
        ranks[me].At(store, floats.begin + i) = message.mapped()[i];
      }
    }
  }
  EXPECT_TRUE(in_flight.empty());
}

std::vector<Rank> Simulate(const std::vector<Range>& shard_ranges, Range floats, int64_t grain) {
  const int64_t leaves = shard_ranges.back().end;
  std::vector<Rank> ranks(shard_ranges.size());
  for (int me = 0; me < std::ssize(ranks); ++me) {
    Rank& rank = ranks[me];
    rank.route = PlanSum(leaves, shard_ranges, me, floats, grain);
    EXPECT_EQ(rank.route.rounds.size(), ranks[0].route.rounds.size());
    rank.inbox.resize(rank.route.inbox_floats);
    rank.total.resize(floats.end);
    for (const Range shards : ops::Subtrees(leaves, shard_ranges[me])) {
      std::vector<uint64_t>& sum = rank.own.emplace_back(floats.end);
      for (int64_t i = floats.begin; i < floats.end; ++i) sum[i] = SumOf(shards, i);
    }
  }
  for (size_t round = 0; round < ranks[0].route.rounds.size(); ++round) RunRound(ranks, round);
  std::vector<uint64_t> want(floats.end);
  for (int64_t i = floats.begin; i < floats.end; ++i) want[i] = SumOf({0, leaves}, i);
  EXPECT_EQ(std::ranges::count(ranks, want, &Rank::total), std::ssize(ranks));
  return ranks;
}

TEST(Route, AnyAssignmentGivesEveryRankTheRootOfTheTree) {
  RandomStream random(3, 0);
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t workers = 1 + random.Below(trial % 10 == 0 ? 90 : 12);
    std::vector<double> seconds(workers);
    for (double& time : seconds) time = random.Uniform(1, trial % 2 == 0 ? 1 : 9);
    const std::vector<Range> shard_ranges =
        ops::AssignShards(1 + random.Below(5 * workers), seconds);
    const Range floats = {7, 8 + random.Below(150)};
    const int64_t grain = 1 + random.Below(4);
    const Route first = Simulate(shard_ranges, floats, grain)[0].route;
    EXPECT_LE(first.inbox_floats,
              PlanSum(shard_ranges.back().end, shard_ranges, 0, {0, 160}, grain).inbox_floats);
  }
}

TEST(Route, ManyRanksSendARingsBytesInFewMessages) {
  constexpr int64_t kRanks = 256;
  for (const Rank& rank : Simulate(ops::AssignShards(kRanks, kRanks), {0, kRanks}, 1)) {
    EXPECT_EQ(rank.sent_floats, 2 * (kRanks - 1));
    EXPECT_EQ(rank.messages, 2 * (7 + 7 + 3));
  }
}

}  // namespace
}  // namespace lockstep::sync
