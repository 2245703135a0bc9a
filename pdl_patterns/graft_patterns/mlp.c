// The function that mlp.pdl.mlir calls. Each tensor is a pointer and an offset in elements.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void mlp_external(const float* x, size_t x_offset, const float* w, size_t w_offset, float* y, size_t y_offset,
                  int32_t m, int32_t n, int32_t k, bool with_relu) {
  for (ptrdiff_t i = 0; i < m; i++) {
    float* restrict row = y + y_offset + i * n;
    for (ptrdiff_t j = 0; j < n; j++) row[j] = 0;
    for (ptrdiff_t l = 0; l < k; l++) {
      const float factor = x[x_offset + i * k + l];
      const float* restrict weights = w + w_offset + l * n;
      for (ptrdiff_t j = 0; j < n; j++) row[j] += factor * weights[j];
    }
    if (with_relu)
      for (ptrdiff_t j = 0; j < n; j++) row[j] = row[j] < 0 ? 0 : row[j];
  }
}
