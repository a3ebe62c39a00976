#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

// The config.json of a model of images, as timm or transformers saves it.
namespace lockstep::model::zoo {

inline constexpr int64_t kMaxHubConfigBytes = 16 << 20;

enum class Library : uint8_t { kTimm, kTransformers };

struct HubModel {
  // The classifier of the zoo that computes the same.
  std::string arch;
  Library library;
  // Of its head, if it names them.
  std::vector<std::string> classes;
  // For the job's keys of these names.
  std::optional<double> layer_norm_eps;
  std::optional<double> drop_path_rate;
  // Settings that affect only training, and that the zoo does not follow.
  std::vector<std::string> ignored;
};

// Whether it is of a model of images, which the zoo need not have.
bool IsOfImages(std::string_view json);

// It refuses, by name, every setting that would make the model another than the zoo's.
absl::StatusOr<HubModel> ReadHubConfig(std::string_view json);

}  // namespace lockstep::model::zoo
