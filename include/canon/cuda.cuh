// The CUDA back end, for sm_80 and later. With the target canon::cuda_compiled, a .cpp file can include this too.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/cuda/device.hpp>
#include <canon/ops/all.hpp>
#include <canon/version.hpp>

#ifndef CANON_COMPILED_CUDA_KERNELS
#include <canon/cuda/kernels.cuh>
#endif

#include <canon/core/restore_macros.inc>
