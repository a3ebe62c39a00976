#include "train/verify/hash_chain.h"

#include <algorithm>

#include "base/sha256.h"
#include "job/recipe.h"

namespace lockstep::train {
namespace {

constexpr size_t kBytesOfTensor = 4;

}  // namespace

bool HashChain::IsMilestone(int64_t steps) {
  int64_t period = steps <= 10 ? 1 : steps <= 100 ? 10 : 100;
  while (steps > 100 * period) period *= 10;
  return steps % period == 0;
}

HashChain::HashChain(const Setup& setup, const Lanes& lanes)
    : setup_(setup), lanes_(lanes), enabled_(job::WhyNotReproducible(setup.spec).empty()) {}

absl::StatusOr<v1::StateHash> HashChain::After(const std::string& link, int64_t steps) const {
  const Stopwatch span({Activity::kCheckpoint, "hash the state"});
  const auto hash_of = [&](Tensors which) {
    return HashTensors(lanes_.backend(), setup_.program, lanes_.model_state().reader(), which);
  };
  if (base_.empty()) {
    ASSIGN_OR_RETURN(base_, hash_of(Tensors::kBase));
  }
  ASSIGN_OR_RETURN(const std::vector<TensorHash> saved, hash_of(Tensors::kSaved));
  v1::StateHash hash;
  hash.set_steps(steps);
  Sha256 chained;
  chained.Add(absl::StrCat(link, " ", steps, " "));
  std::array next = {saved.cbegin(), base_.cbegin()};
  for (const model::StateTensor& declared : setup_.program.tensors()) {
    const TensorHash& tensor = *next[declared.in_base ? 1 : 0]++;
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), sizeof tensor);
    chained.Add(bytes);
    hash.mutable_tensors()->append(bytes.substr(0, kBytesOfTensor));
  }
  hash.set_link(chained.Finish());
  return hash;
}

absl::StatusOr<v1::StateHash> HashChain::Tip(int64_t steps) const {
  if (!hashes_.empty() && hashes_.back().steps() == steps) return hashes_.back();
  return After(link(), steps);
}

absl::Status HashChain::Reach(int64_t steps) {
  if (!enabled_ || (!hashes_.empty() && (!IsMilestone(steps) || hashes_.back().steps() >= steps)))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(v1::StateHash hash, Tip(steps));
  hashes_.push_back(std::move(hash));
  return absl::OkStatus();
}

absl::Status HashChain::Save(int64_t steps, v1::Manifest& manifest) const {
  if (!enabled_) return absl::OkStatus();
  for (const v1::StateHash& hash : hashes_) {
    if (hash.steps() < steps) *manifest.add_state_hashes() = hash;
  }
  ASSIGN_OR_RETURN(*manifest.add_state_hashes(), Tip(steps));
  manifest.mutable_progress()->set_state_hash(manifest.state_hashes().rbegin()->link());
  return absl::OkStatus();
}

void HashChain::Restore(const v1::Manifest& manifest) {
  hashes_.assign(manifest.state_hashes().begin(), manifest.state_hashes().end());
  if (hashes_.size() > 1 && !IsMilestone(hashes_.back().steps())) hashes_.pop_back();
}

absl::Status HashChain::Share(int64_t steps, const RankInfo& rank_info,
                              sync::ControlChannel& channel) {
  if (!enabled_) return absl::OkStatus();
  while (hashes_.size() > 1 && hashes_.back().steps() > steps) hashes_.pop_back();
  ASSIGN_OR_RETURN(
      const std::vector<double> ends,
      channel.Gather({{static_cast<double>(hashes_.back().steps())}}, rank_info.workers));
  const auto furthest = std::ranges::max_element(ends);
  const auto known_to_all = static_cast<int64_t>(std::ranges::min(ends));
  v1::Manifest news;
  for (const v1::StateHash& hash : hashes_) {
    if (furthest - ends.begin() == rank_info.rank && hash.steps() > known_to_all)
      *news.add_state_hashes() = hash;
  }
  ASSIGN_OR_RETURN(const std::string bytes,
                   sync::Broadcast(channel, rank_info.workers, news.SerializeAsString()));
  if (!news.ParseFromString(bytes)) return absl::InternalError("the workers are out of step");
  std::erase_if(hashes_, [&](const v1::StateHash& hash) { return hash.steps() > known_to_all; });
  hashes_.insert(hashes_.end(), news.state_hashes().begin(), news.state_hashes().end());
  return absl::OkStatus();
}

std::optional<std::string> FirstDifference(const model::Program& program, const v1::StateHash& a,
                                           const v1::StateHash& b) {
  const auto differing = std::ranges::mismatch(a.tensors(), b.tensors()).in1 - a.tensors().begin();
  const size_t index = differing / kBytesOfTensor;
  if (index >= program.tensors().size()) return std::nullopt;
  return program.tensors()[index].name;
}

}  // namespace lockstep::train
