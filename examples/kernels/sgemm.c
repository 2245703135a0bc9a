#include <cblas.h>
#include <stddef.h>

void sgemm(const float* a, const float* b, float* c, size_t m, size_t k, size_t n) {
  if (m && k && n) cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 1, c, n);
}
