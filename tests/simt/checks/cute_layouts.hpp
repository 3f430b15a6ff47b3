// The fragment layouts that CUTLASS's CuTe states, as a source apart from the PTX manual that the emulator follows.
#pragma once

namespace cute_layouts {

struct Entry {
  int row, col;
};

// Which entry of A[16, 16], B[16, 8] or D[16, 8] a lane holds as its value number `i` in mma.sync.m16n8k16.
Entry of_a(int lane, int i);
Entry of_b(int lane, int i);
Entry of_d(int lane, int i);

// In ldmatrix.x4, with all 256 values numbered: the one that a lane's address names, and the one it gets as value `i`.
int named_value(int lane);
int loaded_value(int lane, int i, bool transpose);

}  // namespace cute_layouts
