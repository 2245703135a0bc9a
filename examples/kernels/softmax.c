#include <math.h>
#include <stddef.h>

// The tensors, then the dims, then this call's place in the grid.
void softmax(const float* x, float* y, size_t rows, size_t n, size_t row) {
  x += row * n;
  y += row * n;
  float top = -INFINITY, sum = 0;
  for (size_t i = 0; i < n; i++) top = x[i] > top ? x[i] : top;
  for (size_t i = 0; i < n; i++) sum += y[i] = expf(x[i] - top);
  for (size_t i = 0; i < n; i++) y[i] /= sum;
}
