// This needs tensor cores for bf16, which came with sm_80.
#include <canon/cuda.cuh>

void attend(const canon::Cuda& gpu, const canon::op::AttentionForward<canon::Bf16>& op) { gpu.run(op); }
