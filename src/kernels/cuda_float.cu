// The CUDA kernels in float, for the target canon::cuda_compiled.
#include <canon/cuda/kernels.cuh>
#include <canon/ops/all.hpp>

namespace canon::detail {

#define CANON_INSTANTIATE(Op) template void run_on_cuda(const Cuda&, const op::Op<float>&, Arena&);
CANON_FOR_EACH_OP(CANON_INSTANTIATE)
CANON_FOR_EACH_FUSION(CANON_INSTANTIATE)
CANON_FOR_EACH_DECODING_FUSION(CANON_INSTANTIATE)

template void run_on_cuda(const Cuda&, const op::Advance&, Arena&);

}  // namespace canon::detail
