// Blocks, models, sessions and training, with the CPU back end. Files are in <canon/io.hpp>, and the
// GPU in <canon/cuda.cuh>.
#pragma once

#include <canon/core/hide_macros.inc>

// nvcc must never see Eigen, so a .cu file gets the models alone.
#ifndef __CUDACC__
#include <canon/cpu.hpp>
#endif

#include <canon/core/adapters.hpp>
#include <canon/core/borrow.hpp>
#include <canon/core/narrow.hpp>
#include <canon/model/canon_sites.hpp>
#include <canon/model/generate.hpp>
#include <canon/model/presets.hpp>
#include <canon/model/san.hpp>
#include <canon/model/session.hpp>
#include <canon/train/trainer.hpp>
#include <canon/version.hpp>

#if (defined(CANON_BUILDS_INSTANCES) || !CANON_DEFINES_PREBUILT) && !defined(__CUDACC__)
#include <canon/model/instances.hpp>
#endif

#include <canon/core/restore_macros.inc>
