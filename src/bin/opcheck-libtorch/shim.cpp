// What tch leaves out of libtorch. `shim.rs` declares these functions and wraps them.
//
// A tensor is a heap-allocated at::Tensor, as in torch-sys, which frees those returned here.
// A function that can fail returns null, or a message that lasts until the thread's next call.

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Flags.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/headeronly/version.h>

C10_DECLARE_bool(caffe2_cpu_allocator_do_junk_fill);

namespace {

template <typename Body>
const char* guarded(Body body) {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

std::vector<at::Tensor> collect(const at::Tensor* const* tensors, size_t count) {
  std::vector<at::Tensor> list;
  for (size_t i = 0; i < count; ++i) list.push_back(*tensors[i]);
  return list;
}

}  // namespace

extern "C" {

const char* opcheck_version() { return TORCH_VERSION; }

const char* opcheck_load_cuda() {
  return dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_GLOBAL) ? nullptr : dlerror();
}

const char* opcheck_use_full_precision() {
  return guarded([] {
    at::globalContext().setAllowTF32CuBLAS(false);
    at::globalContext().setAllowTF32CuDNN(false);
    at::globalContext().setAllowFP16ReductionCuBLAS(false);
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
  });
}

const char* opcheck_synchronize_cuda(size_t index) {
  return guarded([&] {
    at::detail::getCUDAHooks().deviceSynchronize(static_cast<c10::DeviceIndex>(index));
  });
}

void opcheck_poison_allocations(bool on) { FLAGS_caffe2_cpu_allocator_do_junk_fill = on; }

const char* opcheck_grad(const at::Tensor* const* outputs, const at::Tensor* const* upstream,
                         size_t output_count, const at::Tensor* const* inputs, at::Tensor** grads,
                         size_t input_count) {
  return guarded([&] {
    auto found = torch::autograd::grad(collect(outputs, output_count), collect(inputs, input_count),
                                       collect(upstream, output_count), /*retain_graph=*/false,
                                       /*create_graph=*/false, /*allow_unused=*/true);
    for (size_t i = 0; i < input_count; ++i) {
      grads[i] = found[i].defined() ? new at::Tensor(found[i]) : nullptr;
    }
  });
}

const char* opcheck_call_with_scalars(const char* name, const at::Tensor* input,
                                      const double* scalars, size_t count, at::Tensor** output) {
  return guarded([&] {
    auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
    std::vector<c10::IValue> stack{*input};
    stack.insert(stack.end(), scalars, scalars + count);
    op.schema().checkAndNormalizeInputs(stack);
    op.callBoxed(stack);
    *output = new at::Tensor(stack.at(0).toTensor());
  });
}

}  // extern "C"
