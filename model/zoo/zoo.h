#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"
#include "model/layers/module.h"

// torchvision's classifiers, with its tensor names and its initialisation; an MLP; and a U-Net.
namespace lockstep::model::zoo {

// Of ConvNeXt and ViT, as published and in torchvision.
inline constexpr double kPublishedEpsilon = 1e-6;

struct Entry {
  std::string name;
  // The module that has a score for each class.
  std::string head;
  std::function<Tensor(const Module& root, const Tensor& images, int64_t classes)> build;
  // The Hugging Face repository that `pretrained: true` stands for, or "".
  std::string repository;
  // Of the images that it was designed for.
  int64_t side = 224;
  // Its published weights want pixels from -1 to 1, not ImageNet's normalisation.
  bool wants_unit_range = false;
  // If it can be a U-Net's encoder: its features at a half of the images' size, a quarter and so
  // on.
  std::function<std::vector<Tensor>(const Module& root, const Tensor& images)> features;
};

// The classifiers.
const std::vector<Entry>& All();

// The name must be one of theirs.
const Entry& Classifier(std::string_view name);

// Of a completed job that has model.arch.
Entry Find(const v1::ModelSpec& model);

}  // namespace lockstep::model::zoo
