func.func @main() -> memref<2x2xf32> {
  // expected-error @+1 {{never said}}
  %m = memref.alloc() : memref<2x2xf32>
  return %m : memref<2x2xf32>
}
