// cuDNN's convolutions, in the one layout and the algorithms that give the same bits every time.

#include <cudnn.h>

#include <cstring>

#include "ops/cuda/emulator/machine.h"
#include "ops/defs/conv.h"
#include "ops/reference/backend.h"

using namespace lockstep;            // NOLINT(google-build-using-namespace)
using namespace lockstep::emulator;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct : ops::TensorType {};
struct cudnnFilterStruct : ops::TensorType {};

struct cudnnConvolutionStruct {
  ops::Window window;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr cudnnStatus_t kOk = CUDNN_STATUS_SUCCESS;
constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;

cudnnStatus_t Describe(ops::TensorType& type, cudnnTensorFormat_t format, cudnnDataType_t data,
                       const ops::Shape& shape) {
  if (format != CUDNN_TENSOR_NHWC) return Violation(kBad, "tensor cores want NHWC");
  if (std::ranges::min(shape) < 1) return Violation(kBad, "a tensor is empty");
  type = {shape, data == CUDNN_DATA_HALF       ? ops::DType::kF16
                 : data == CUDNN_DATA_BFLOAT16 ? ops::DType::kBf16
                                               : ops::DType::kF32};
  return kOk;
}

struct Problem {
  ops::Window window() const {
    return {{weight[1], weight[2]}, how.window.stride, how.window.padding, how.window.dilation};
  }

  cudnnStatus_t Plan(size_t* workspace) const {
    if (handle.device != CurrentDevice()) return Violation(kBad, "the handle is another GPU's");
    if (!deterministic) return Violation(kBad, "the algorithm is not deterministic");
    if (x.dtype != weight.dtype || x.dtype != y.dtype) return Violation(kBad, "the types differ");
    const auto made = ops::Conv2d{window(), false, how.groups}.Infer(std::array{x, weight});
    if (!made.ok() || (*made)[0] != y) return Violation(kBad, "the shapes do not fit");
    if (x.dtype == ops::DType::kBf16 && Gpus()[handle.device].capability < 80) {
      return Violation(CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, "bf16 needs sm_80");
    }
    *workspace = weight.bytes() + 100;
    return kOk;
  }

  struct Operand {
    ops::TensorType type;
    const void* data;
  };

  cudnnStatus_t Start(const ops::Op& op, std::array<Operand, 3> operands, const void* alpha,
                      const void* beta, void* workspace, size_t workspace_bytes) const {
    const auto lock = Lock();
    size_t needed = 0;
    if (const cudnnStatus_t status = Plan(&needed)) return status;
    if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0) {
      return Violation(kBad, "only a plain result is known here");
    }
    if (workspace_bytes < needed || !OnDevice(workspace, workspace_bytes, 16)) {
      return Violation(kBad, "the workspace is too small, or misaligned");
    }
    for (auto& [type, data] : operands) {
      if (!OnDevice(data, type.bytes(), 16))
        return Violation(kBad, "a tensor is out of bounds, or misaligned");
      if (type.dtype == ops::DType::kF32 && how.math != CUDNN_FMA_MATH)
        type.dtype = ops::DType::kTf32;
    }
    const auto run = [=, faulty = Gpus()[handle.device].faulty] {
      const auto address = [&](int i) { return ops::Address(const_cast<void*>(operands[i].data)); };
      std::memset(workspace, 0xFF, needed);
      const auto plain = ops::reference::NewBackend();
      const auto kernel =
          plain->Compile(op, {{operands[0].type, operands[1].type}, {operands[2].type}}).value();
      const ops::Launch launch = {kernel.get(), {{address(0), address(1)}, {address(2)}}};
      plain->Record({{{launch}}}).value()->Replay().IgnoreError();
      if (faulty) address(2).As<char>()[3] ^= 1;
      return true;
    };
    return Enqueue(handle.stream, run) == cudaSuccess ? kOk : CUDNN_STATUS_EXECUTION_FAILED;
  }

  const cudnnContext& handle;
  ops::TensorType x;
  ops::TensorType weight;
  ops::TensorType y;
  const cudnnConvolutionStruct& how;
  bool deterministic;
};

bool IsDeterministic(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_0;
}

bool IsDeterministic(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm != CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 &&
         algorithm != CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

template <class T>
cudnnStatus_t Create(T** handle, T value = {}) {
  *handle = new T(std::move(value));
  return kOk;
}

template <class T>
cudnnStatus_t Destroy(T* handle) {
  delete handle;
  return kOk;
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "a rule was broken"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* it) { return Create(it, {CurrentDevice()}); }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* it) { return Create(it); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* it) { return Create(it); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* it) {
  return Create(it);
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t it) { return Destroy(it); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t it) { return Destroy(it); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t it) { return Destroy(it); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t it) {
  return Destroy(it);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return kOk;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t it, cudnnTensorFormat_t format,
                                         cudnnDataType_t data, int n, int c, int h, int w) {
  return Describe(*it, format, data, {n, h, w, c});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t it, cudnnDataType_t data,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return Describe(*it, format, data, {k, h, w, c});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t it, int pad_h, int pad_w,
                                              int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t sums) {
  if (mode != CUDNN_CROSS_CORRELATION || sums != CUDNN_DATA_FLOAT) {
    return Violation(kBad, "only a plain cross-correlation with fp32 sums is known here");
  }
  it->window = {{}, {stride_h, stride_w}, {pad_h, pad_w}, {dilation_h, dilation_w}};
  return kOk;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t it, int groups) {
  it->groups = groups;
  return kOk;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t it, cudnnMathType_t math) {
  it->math = math;
  return kOk;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t how, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t /*algorithm*/, size_t* bytes) {
  return Problem{*handle, *x, *w, *y, *how, true}.Plan(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t how, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return Problem{*handle, *x, *w, *y, *how, IsDeterministic(algorithm)}.Plan(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t how, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return Problem{*handle, *x, *w, *y, *how, IsDeterministic(algorithm)}.Plan(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* x_data,
                                      cudnnFilterDescriptor_t w, const void* w_data,
                                      cudnnConvolutionDescriptor_t how,
                                      cudnnConvolutionFwdAlgo_t /*algorithm*/, void* workspace,
                                      size_t bytes, const void* beta, cudnnTensorDescriptor_t y,
                                      void* y_data) {
  const Problem it = {*handle, *x, *w, *y, *how, true};
  return it.Start(ops::Conv2d{it.window(), false, how->groups},
                  {{{*x, x_data}, {*w, w_data}, {*y, y_data}}}, alpha, beta, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w, const void* w_data,
                                           cudnnTensorDescriptor_t y, const void* dy,
                                           cudnnConvolutionDescriptor_t how,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta,
                                           cudnnTensorDescriptor_t x, void* dx) {
  const Problem it = {*handle, *x, *w, *y, *how, IsDeterministic(algorithm)};
  return it.Start(ops::Conv2dInputGrad{it.window(), ops::ImageExtent(*x), false, how->groups},
                  {{{*y, dy}, {*w, w_data}, {*x, dx}}}, alpha, beta, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x, const void* x_data,
                                             cudnnTensorDescriptor_t y, const void* dy,
                                             cudnnConvolutionDescriptor_t how,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             cudnnFilterDescriptor_t w, void* dw) {
  const Problem it = {*handle, *x, *w, *y, *how, IsDeterministic(algorithm)};
  return it.Start(ops::Conv2dWeightGrad{it.window(), false, false, how->groups},
                  {{{*y, dy}, {*x, x_data}, {*w, dw}}}, alpha, beta, workspace, bytes);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
