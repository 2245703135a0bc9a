#include <stddef.h>
#include <stdint.h>

void negate(const float* in, size_t in_at, float* out, size_t out_at, int32_t count) {
  while (count--) out[out_at + count] = -in[in_at + count];
}

void split(const float* in, size_t in_at, float* low, size_t low_at, float* high, size_t high_at, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    low[low_at + i] = in[in_at + i] - 1;
    high[high_at + i] = in[in_at + i] + 1;
  }
}
