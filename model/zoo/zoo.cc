#include "model/zoo/zoo.h"

#include <algorithm>

#include <absl/log/absl_check.h>

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {

const std::vector<Entry>& All() {
  static const Family all = [] {
    Family entries;
    for (const Family& family :
         {AlexNet(), ConvNext({}), DenseNet(), EfficientNet(), GoogLeNet(), Inception(), MaxVit(),
          MnasNet(), MobileNet(), RegNet(), ResNet(), ShuffleNet(), SqueezeNet(), Swin({}), Vgg(),
          VisionTransformer({})}) {
      std::ranges::copy(family, std::back_inserter(entries));
    }
    return entries;
  }();
  return all;
}

const Entry& Classifier(std::string_view name) {
  const auto entry = std::ranges::find(All(), name, &Entry::name);
  ABSL_CHECK(entry != All().end()) << name;
  return *entry;
}

Entry Find(const v1::ModelSpec& model) {
  if (model.arch() == "mlp") return Mlp(model);
  if (model.arch() == "unet") return UNet(model);
  for (const auto family : {ConvNext, Swin, VisionTransformer}) {
    for (const Entry& entry : family(model)) {
      if (entry.name == model.arch()) return entry;
    }
  }
  return Classifier(model.arch());
}

}  // namespace lockstep::model::zoo
