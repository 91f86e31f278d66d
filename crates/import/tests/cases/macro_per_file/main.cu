#include "k.cuh"
#define GAIN 10.0f
void f(float* x, int n) { a<<<(n+255)/256,256>>>(x,n); b<<<(n+255)/256,256>>>(x,n); }
