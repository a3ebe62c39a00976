#include "ops/cuda/cudnn.h"

#include <cudnn.h>

#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

class Cudnn {
 public:
  Owned<cudnnHandle_t, cudnnDestroy> handle;
};

namespace {

absl::Status Check(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  const bool unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  return {unsupported ? absl::StatusCode::kUnimplemented : absl::StatusCode::kInternal,
          absl::StrCat("cuDNN failed while ", doing, ": ", cudnnGetErrorString(status))};
}

absl::StatusOr<cudnnHandle_t> Open(Libraries& libraries) {
  if (!libraries.cudnn) {
    cudnnHandle_t handle = nullptr;
    RETURN_IF_ERROR(Check(cudnnCreate(&handle), "starting"));
    libraries.cudnn = std::make_shared<Cudnn>();
    libraries.cudnn->handle.reset(handle);
  }
  return libraries.cudnn->handle.get();
}

template <class Handle, class Owner>
absl::Status Create(cudnnStatus_t (*create)(Handle*), Owner& owner) {
  Handle handle = nullptr;
  RETURN_IF_ERROR(Check(create(&handle), "creating a descriptor"));
  owner.reset(handle);
  return absl::OkStatus();
}

int Int(int64_t size) { return static_cast<int>(size); }

class Convolution {
 public:
  Convolution(Pass pass, DType dtype) : pass_(pass), dtype_(dtype) {}

  size_t workspace_bytes() const { return workspace_bytes_; }

  absl::Status Describe(const Geometry& g) {
    RETURN_IF_ERROR(DescribeImages(g.samples, g.input, g.input_channels, x_));
    RETURN_IF_ERROR(DescribeImages(g.samples, g.output, g.output_channels, y_));
    const auto& [kernel, stride, padding, dilation] = g.window;
    RETURN_IF_ERROR(Create(cudnnCreateFilterDescriptor, weight_));
    RETURN_IF_ERROR(
        Check(cudnnSetFilter4dDescriptor(weight_.get(), data_type(), CUDNN_TENSOR_NHWC,
                                         Int(g.output_channels), Int(g.input_channels / g.groups),
                                         Int(kernel.height), Int(kernel.width)),
              "describing a weight"));
    RETURN_IF_ERROR(Create(cudnnCreateConvolutionDescriptor, window_));
    RETURN_IF_ERROR(Check(cudnnSetConvolution2dDescriptor(
                              window_.get(), Int(padding.height), Int(padding.width),
                              Int(stride.height), Int(stride.width), Int(dilation.height),
                              Int(dilation.width), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                          "describing a window"));
    RETURN_IF_ERROR(
        Check(cudnnSetConvolutionGroupCount(window_.get(), Int(g.groups)), "setting groups"));
    // The default allows TF32.
    const cudnnMathType_t math = IsNarrow(dtype_)         ? CUDNN_TENSOR_OP_MATH
                                 : dtype_ == DType::kTf32 ? CUDNN_DEFAULT_MATH
                                                          : CUDNN_FMA_MATH;
    return Check(cudnnSetConvolutionMathType(window_.get(), math), "choosing the arithmetic");
  }

  absl::Status SizeWorkspace(cudnnHandle_t handle) {
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if (pass_ == Pass::kForward) {
      status = cudnnGetConvolutionForwardWorkspaceSize(
          handle, x_.get(), weight_.get(), window_.get(), y_.get(), kForward, &workspace_bytes_);
    } else if (pass_ == Pass::kInputGrad) {
      status = cudnnGetConvolutionBackwardDataWorkspaceSize(
          handle, weight_.get(), y_.get(), window_.get(), x_.get(), kInputGrad, &workspace_bytes_);
    } else {
      status = cudnnGetConvolutionBackwardFilterWorkspaceSize(
          handle, x_.get(), y_.get(), window_.get(), weight_.get(), kWeightGrad, &workspace_bytes_);
    }
    return Check(status, "planning a convolution");
  }

  absl::Status Start(cudnnHandle_t handle, const Pointers& at) const {
    const float one = 1;
    const float zero = 0;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if (pass_ == Pass::kForward) {
      status = cudnnConvolutionForward(handle, &one, x_.get(), at.input[0], weight_.get(),
                                       at.input[1], window_.get(), kForward, at.workspace,
                                       workspace_bytes_, &zero, y_.get(), at.output[0]);
    } else if (pass_ == Pass::kInputGrad) {
      status = cudnnConvolutionBackwardData(handle, &one, weight_.get(), at.input[1], y_.get(),
                                            at.input[0], window_.get(), kInputGrad, at.workspace,
                                            workspace_bytes_, &zero, x_.get(), at.output[0]);
    } else {
      status = cudnnConvolutionBackwardFilter(handle, &one, x_.get(), at.input[1], y_.get(),
                                              at.input[0], window_.get(), kWeightGrad, at.workspace,
                                              workspace_bytes_, &zero, weight_.get(), at.output[0]);
    }
    return Check(status, "launching a convolution");
  }

 private:
  using Images = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  // The deterministic algorithms that add plain products. Within each, cuDNN's heuristics pick an
  // engine from the shape. Winograd's and the FFT round much more.
  static constexpr auto kForward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  static constexpr auto kInputGrad = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  static constexpr auto kWeightGrad = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

  cudnnDataType_t data_type() const {
    if (dtype_ == DType::kBf16) return CUDNN_DATA_BFLOAT16;
    return dtype_ == DType::kF16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
  }

  absl::Status DescribeImages(int64_t samples, Extent extent, int64_t channels, Images& to) const {
    RETURN_IF_ERROR(Create(cudnnCreateTensorDescriptor, to));
    return Check(cudnnSetTensor4dDescriptor(to.get(), CUDNN_TENSOR_NHWC, data_type(), Int(samples),
                                            Int(channels), Int(extent.height), Int(extent.width)),
                 "describing images");
  }

  Pass pass_;
  DType dtype_;
  Images x_;
  Images y_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> weight_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> window_;
  size_t workspace_bytes_ = 0;
};

}  // namespace

absl::StatusOr<DeviceKernel> BuildWithCudnn(const GemmProblem& product, Libraries& libraries) {
  const auto convolution = std::make_shared<Convolution>(product.pass, product.dtype);
  RETURN_IF_ERROR(convolution->Describe(product.geometry));
  ASSIGN_OR_RETURN(cudnnHandle_t planner, Open(libraries));
  RETURN_IF_ERROR(convolution->SizeWorkspace(planner));

  DeviceKernel kernel;
  kernel.calls_library = true;
  kernel.workspace = static_cast<int64_t>(convolution->workspace_bytes());
  kernel.start = [convolution](LaunchContext& context, Libraries& of_stream) -> absl::Status {
    ASSIGN_OR_RETURN(cudnnHandle_t handle, Open(of_stream));
    RETURN_IF_ERROR(Check(cudnnSetStream(handle, context.stream), "choosing a stream"));
    context.after_own_kernel = false;
    return convolution->Start(handle, context.branches.at[0]);
  };
  return kernel;
}

std::string CudnnVersion() {
  const size_t version = cudnnGetVersion();
  return absl::StrCat("cuDNN ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace lockstep::ops::cuda
