#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint ROWS; uint N; };

void main() {
  uint row = gl_GlobalInvocationID.x;
  if (row >= ROWS) return;
  uint first = row * N, end = first + N;
  float top = x[first], sum = 0;
  for (uint i = first; i < end; i++) top = max(top, x[i]);
  for (uint i = first; i < end; i++) sum += exp(x[i] - top);
  for (uint i = first; i < end; i++) y[i] = exp(x[i] - top) / sum;
}
