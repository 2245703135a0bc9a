#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : enable
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer X { T x[]; };
layout(binding = 1) buffer Y { T y[]; };
layout(push_constant) uniform Sizes { uint N; uint ROWS; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < ROWS * N) y[i] = x[i / N * N + (i % N + 1) % N];
}
