#pragma once

#include <cstdint>
#include <span>
#include <vector>

// How a batch's samples of uneven length fill its shards. It follows from the samples alone.
namespace lockstep::data {

// An order of the samples in which each run of `shard_size` has about as many tokens.
std::vector<int64_t> BalancedOrder(std::span<const int64_t> lengths, int64_t shard_size);

struct Placed {
  bool operator==(const Placed&) const = default;

  int64_t sample;
  // How many of its first tokens the sample before it has too.
  int64_t shared;
};

// The order in which the most tokens are shared.
std::vector<Placed> OrderByPrefix(std::span<const std::vector<uint32_t>> samples);

// What a shard of so many tokens is padded to. Each length has a plan of its own, so there are few.
int64_t PaddedLength(int64_t tokens);

}  // namespace lockstep::data
