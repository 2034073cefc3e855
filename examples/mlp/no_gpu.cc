#include <memory>
#include <string>

#include "examples/mlp/gpu.h"

namespace spillway::mlp {

std::unique_ptr<Gpu> OpenGpu(int /*ordinal*/, void* /*stream*/, std::string& error) {
  error = "this build was made without the CUDA Toolkit, so it has no kernels (set CUDA_HOME)";
  return nullptr;
}

}  // namespace spillway::mlp
