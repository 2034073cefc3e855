#include "stand_in/cuda_stand_in.h"

namespace spillway {

const char* LaunchStandInOnCuda(void* /*stream*/, const StandInOp& /*op*/) {
  return "this build was made without the CUDA Toolkit, so it has no kernels (set CUDA_HOME)";
}

}  // namespace spillway
