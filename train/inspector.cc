#include "train/inspector.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "train/seat.h"

namespace lockstep::train {
namespace {

constexpr int64_t kMostImages = 256;

class Inspector {
 public:
  Inspector(const Setup& setup, const Lanes& lanes, ops::Address result)
      : setup_(setup), lanes_(lanes), backend_(lanes.backend()), result_(result) {}

  absl::Status AddShard(const data::ShardRequest& request, std::span<const std::byte> packet) {
    std::vector<std::string>& names = found.sample_names.emplace_back();
    for (int64_t place = request.places.begin; place < request.places.end; ++place) {
      names.push_back(setup_.splits.train->NameOf(setup_.train_packer->IndexAt(request, place)));
    }
    const int64_t samples = request.places.size();
    const ops::PacketLayout layout = setup_.train_packer->Layout(samples);
    const std::span images(reinterpret_cast<const float*>(&packet[layout.images_offset()]),
                           samples * layout.sample_floats);
    const int64_t room = kMostImages * layout.sample_floats - std::ssize(found.images);
    found.images.insert(found.images.end(), images.begin(),
                        images.begin() + std::min(room, std::ssize(images)));
    ops::Shape shape = setup_.model.sample_shape();
    shape.insert(shape.begin(), samples);
    Enter(0, {.name = "input", .shape = shape}, images);
    RETURN_IF_ERROR(lanes_.Upload(packet, 0));

    ASSIGN_OR_RETURN(const model::Graph graph,
                     lanes_.GraphOf(setup_, model::Mode::kTrain, samples));
    const ops::Branch branch = lanes_.Bind(model::Mode::kTrain, samples, 0, result_);
    size_t launches = 0;
    for (const model::Node& node : graph.nodes()) {
      if (graph.IsView(node)) continue;
      RETURN_IF_ERROR(Run(node, graph.signature(node), branch[launches], launches + 1));
      ++launches;
    }
    return absl::OkStatus();
  }

  Inspection found;

 private:
  absl::Status Run(const model::Node& node, const ops::Signature& types, const ops::Launch& launch,
                   size_t index) {
    ASSIGN_OR_RETURN(const auto recording, backend_.Record({{ops::Branch{launch}}}));
    RETURN_IF_ERROR(recording->Replay());
    for (size_t i = 0; i < types.outputs.size(); ++i) {
      if (types.outputs[i].dtype == ops::DType::kI32) continue;
      values_.resize(types.outputs[i].elements());
      std::vector<std::byte> stored(types.outputs[i].bytes());
      RETURN_IF_ERROR(backend_.Download(launch.operands.outputs[i], stored));
      ops::Widen({stored.data(), types.outputs[i].dtype}, values_);
      // The loss's first output has the accuracies too, and its second is more telling.
      const bool shown = i == size_t{std::holds_alternative<ops::CrossEntropy>(node.op)};
      if (!shown) Check(index, values_);
      if (!shown) continue;
      Enter(index,
            {node.scope.layer, std::string(ops::NameOf(node.op)), node.scope.backward,
             types.outputs[i].shape},
            values_);
    }
    return absl::OkStatus();
  }

  void Enter(size_t index, Inspection::Output output, std::span<const float> values) {
    if (index == found.outputs.size()) found.outputs.push_back(std::move(output));
    found.outputs[index].values.Add(values);
    Check(index, values);
  }

  void Check(size_t index, std::span<const float> values) {
    if (found.fault && found.fault->output <= index) return;
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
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

absl::StatusOr<Inspection> Inspect(const Setup& setup, const Lanes& lanes, int64_t step) {
  ASSIGN_OR_RETURN(const auto result, lanes.backend().Allocate(setup.model.segments().size() * 4));
  Inspector inspector(setup, lanes, result->address());
  std::deque<Range> to_load = {{step, step + 1}};
  std::deque<Range> to_name = to_load;
  data::Loader loader(*setup.train_packer, Seat().TrainRequests(setup, to_load),
                      {lanes.largest_shard(), setup.spec.data().threads()});
  const data::Loader::Requests next = Seat().TrainRequests(setup, to_name);
  while (const std::optional<data::ShardRequest> request = next()) {
    ASSIGN_OR_RETURN(const std::span<const std::byte> packet, loader.Next());
    RETURN_IF_ERROR(inspector.AddShard(*request, packet));
  }
  return std::move(inspector.found);
}

}  // namespace lockstep::train
