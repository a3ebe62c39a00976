#pragma once

#include "lockstep/v1/job_spec.pb.h"
#include "model/functional.h"

// Losses that are written with ordinary operators. Each is PyTorch's or torchvision's.
namespace lockstep::model {

// Of each element: binary_cross_entropy or focal. The classes lie along the last axis.
Tensor SigmoidLoss(const v1::LossSpec& loss, const Tensor& logits, const Tensor& targets);

// Of each element: mse, l1 or huber.
Tensor RegressionLoss(const v1::LossSpec& loss, const Tensor& errors);

// Along the last axis.
Tensor LogSoftmax(const Tensor& logits);

// From class numbers in fp32, whose last axis has the size 1. Any other number gives zeros.
Tensor OneHot(const Tensor& labels, int64_t classes);

// factor * x + offset
Tensor Affine(const Tensor& x, double factor, double offset);

// A constant with a number for each class, or one for all. `key` names it in a refusal.
Tensor ByClass(const Tensor& logits, const google::protobuf::RepeatedField<double>& numbers,
               std::string_view key);

}  // namespace lockstep::model
