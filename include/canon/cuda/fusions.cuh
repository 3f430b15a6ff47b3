// Canon's three fusions. One that meets more than four taps, an activation or unaligned views runs as its parts.
#pragma once

#include <canon/cuda/canon/canon_gate.cuh>
#include <canon/cuda/canon/canon_rotate.cuh>
#include <canon/cuda/canon/norm_canon.cuh>
