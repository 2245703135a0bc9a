// Wrong if an offset is lost, or if the two buffers overlap.
void rotate(const T* x, T* y, size_t rows, size_t n, size_t row) {
  for (size_t j = 0; j < n; j++) y[row * n + j] = x[row * n + (j + 1) % n];
}
