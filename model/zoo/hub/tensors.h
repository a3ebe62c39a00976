#pragma once

#include <list>
#include <string>

#include "model/safetensors.h"
#include "model/zoo/hub/config.h"

namespace lockstep::model::zoo {

// A hub model's tensors with the zoo's names and shapes. Those that are joined point into `bytes`.
// A name that no rule knows stays, for the import to report.
absl::StatusOr<StoredTensors> FromHub(const HubModel& model, StoredTensors tensors,
                                      std::list<std::string>& bytes);

// A ResNet's tensors as those of a U-Net's encoder. A whole U-Net's stay as they are.
StoredTensors AsEncoder(StoredTensors tensors);

}  // namespace lockstep::model::zoo
