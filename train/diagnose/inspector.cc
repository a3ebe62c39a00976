#include "train/diagnose/inspector.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>

#include "job/schema.h"
#include "ops/defs/loss.h"
#include "train/execute/rank_info.h"
#include "train/execute/shard_source.h"

namespace lockstep::train {
namespace {

constexpr int64_t kMaxImages = 256;

class Inspector {
 public:
  Inspector(const Setup& setup, const Lanes& lanes, ops::Address result)
      : setup_(setup), lanes_(lanes), backend_(lanes.backend()), result_(result) {}

  // The shard must be in the first lane.
  absl::Status AddShard(const BatchShape& batch, const data::ShardRequest& request) {
    std::vector<std::string>& names = found.sample_names.emplace_back();
    for (int64_t place = request.places.begin; place < request.places.end; ++place) {
      names.push_back(
          setup_.train_collator->NameOf(setup_.train_collator->IndexAt(request, place)));
    }
    if (setup_.splits.train) {
      RETURN_IF_ERROR(AddImages(request.places.size()));
    }

    const int64_t shard = std::ssize(found.sample_names) - 1;
    ASSIGN_OR_RETURN(const graph::Graph graph, lanes_.GraphOf(model::Mode::kTrain, batch, shard));
    const ops::Branch branch =
        lanes_.Bind(lanes_.PlanOf(model::Mode::kTrain, batch, shard), 0, result_);
    size_t index = setup_.splits.train ? 1 : 0;
    size_t launches = 0;
    for (const graph::Node& node : graph.nodes()) {
      if (graph.IsView(node)) continue;
      RETURN_IF_ERROR(Run(node, graph.signature(node), branch[launches++], index++));
    }
    return absl::OkStatus();
  }

  Inspection found;

 private:
  absl::Status AddImages(int64_t samples) {
    const ops::MicrobatchLayout layout = setup_.train_collator->LargestLayout(samples);
    const ops::TensorType type = layout.TypeOf(job::kImagesField);
    std::vector<float> images(type.elements());
    RETURN_IF_ERROR(
        backend_.Download(lanes_.MemoriesOf(0).microbatch + layout.OffsetOf(job::kImagesField),
                          ops::WritableBytesOf(images)));
    const int64_t room =
        kMaxImages * layout.ElementsOf(job::kImagesField) - std::ssize(found.images);
    found.images.insert(found.images.end(), images.begin(),
                        images.begin() + std::min(room, std::ssize(images)));
    AddOutput(0, {.name = "input", .shape = type.shape}, images);
    return absl::OkStatus();
  }

  absl::Status Run(const graph::Node& node, const ops::Signature& types, const ops::Launch& launch,
                   size_t index) {
    ASSIGN_OR_RETURN(const auto recording, backend_.Record({{ops::Branch{launch}}}));
    RETURN_IF_ERROR(recording->Replay());
    for (size_t i = 0; i < types.outputs.size(); ++i) {
      const bool is_integer = types.outputs[i].dtype == ops::DType::kI32;
      if (is_integer && i > 0) continue;
      values_.resize(types.outputs[i].elements());
      std::vector<std::byte> stored(types.outputs[i].bytes());
      RETURN_IF_ERROR(backend_.Download(launch.operands.outputs[i], stored));
      ops::Widen({stored.data(), types.outputs[i].dtype}, values_);
      for (float& value : values_)
        value = is_integer ? static_cast<float>(std::bit_cast<int32_t>(value)) : value;
      // The loss's first output has the accuracies too, and its second is more telling.
      const bool shown = i == size_t{node.op.Is<ops::CrossEntropy>()};
      if (!shown) Check(index, values_);
      if (!shown) continue;
      AddOutput(index,
                {node.scope.layer, std::string(node.op.name()), node.scope.backward,
                 types.outputs[i].shape},
                values_);
    }
    return absl::OkStatus();
  }

  void AddOutput(size_t index, Inspection::Output output, std::span<const float> values) {
    if (index == found.outputs.size()) found.outputs.push_back(std::move(output));
    found.outputs[index].values.Add(values);
    Check(index, values);
  }

  void Check(size_t index, std::span<const float> values) {
    if (found.fault && found.fault->output <= index) return;
    // A captured program's masks hold -infinity on purpose.
    const bool has_masks = setup_.spec.model().has_program();
    const auto is_sound = [&](float value) {
      return std::isfinite(value) || (has_masks && value < 0);
    };
    if (std::ranges::all_of(values, is_sound)) return;
    found.fault = {index, std::ssize(found.sample_names) - 1};
  }

  const Setup& setup_;
  const Lanes& lanes_;
  ops::Backend& backend_;
  const ops::Address result_;
  std::vector<float> values_;
};

}  // namespace

void Statistics::Add(std::span<const float> values) {
  count += std::ssize(values);
  for (const double value : values) {
    if (!std::isfinite(value)) {
      ++not_finite;
      continue;
    }
    zeros += int64_t{value == 0};
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    sum += value;
    squares += value * value;
  }
}

double Statistics::mean() const { return sum / static_cast<double>(count - not_finite); }

double Statistics::deviation() const {
  return std::sqrt(
      std::max(squares / static_cast<double>(count - not_finite) - mean() * mean(), 0.));
}

std::string Describe(const Inspection::Output& output) {
  if (output.layer.empty()) return "the " + output.name;
  return output.layer == "loss" ? output.name
                                : absl::StrCat(output.name, " of layer ", output.layer);
}

absl::StatusOr<Inspection> Inspect(const Setup& setup, Lanes& lanes, int64_t step) {
  ASSIGN_OR_RETURN(
      const auto result,
      lanes.backend().Allocate(setup.program.chains() ? 0 : setup.program.segments().size() * 4));
  Inspector inspector(setup, lanes, result->address());
  std::deque<Range> to_load = {{step, step + 1}};
  std::deque<Range> to_name = to_load;
  data::Loader loader(*setup.train_collator, RankInfo().TrainRequests(setup, to_load),
                      lanes.loader_options());
  const data::Loader::Requests next = RankInfo().TrainRequests(setup, to_name);
  const int64_t samples = setup.batch_schedule.Batch(step).size();
  ShardSource source(setup, lanes, model::Mode::kTrain);
  ASSIGN_OR_RETURN(const BatchShape batch,
                   source.Begin(samples, {0, CeilDiv(samples, setup.batch_schedule.shard_size())},
                                loader, {}, {}));
  while (const std::optional<data::ShardRequest> request = next()) {
    RETURN_IF_ERROR(source.Fill(1));
    RETURN_IF_ERROR(inspector.AddShard(batch, *request));
  }
  return std::move(inspector.found);
}

}  // namespace lockstep::train
