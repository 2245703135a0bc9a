// One matmul, behind both ways of calling it.
#include <stddef.h>
#include <stdint.h>

static void multiply_rows(const float* restrict a, const float* restrict b, float* restrict c, size_t first,
                          size_t end, size_t n, size_t k) {
  for (size_t i = first; i < end; i++) {
    for (size_t j = 0; j < n; j++) c[i * n + j] = 0;
    for (size_t l = 0; l < k; l++)
      for (size_t j = 0; j < n; j++) c[i * n + j] += a[i * k + l] * b[l * n + j];
  }
}
// Through a pointer, so that both ways run the same machine code.
static __typeof__(multiply_rows)* volatile multiply = multiply_rows;

void whole(const float* a, size_t a_offset, const float* b, size_t b_offset, float* c, size_t c_offset, size_t size) {
  multiply(a + a_offset, b + b_offset, c + c_offset, 0, size, size, size);
}

void strips(const float* a, const float* b, float* c, size_t m, size_t k, size_t n, size_t strip) {
  multiply(a, b, c, 8 * strip, 8 * strip + 8 < m ? 8 * strip + 8 : m, n, k);
}
