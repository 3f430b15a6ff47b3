// Uses a 256-bit register and then calls the C library, as the command does when it draws weights.
#include <immintrin.h>

#include <cmath>

double fill_then_log(float* values, float value, double x) {
  _mm256_storeu_ps(values, _mm256_set1_ps(value));
  return std::log(x);
}
