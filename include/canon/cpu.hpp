// The CPU back end and the bare operations.
#pragma once

#include <canon/core/hide_macros.inc>

// Under nvcc Eigen loses its vectorisation, and the linker may keep that copy for the whole program.
#ifdef __CUDACC__
#error "canon: keep the CPU back end out of .cu files, and use it from a .cpp file"
#else

#include <canon/core/adapters.hpp>
#include <canon/cpu/device.hpp>
#include <canon/ops/all.hpp>
#include <canon/version.hpp>

// The target canon::compiled defines this, and has the kernels for each instruction set.
#ifndef CANON_COMPILED_KERNELS
#include <canon/cpu/kernels.hpp>
#endif

#endif

#include <canon/core/restore_macros.inc>
