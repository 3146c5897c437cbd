// Every kernel, as one module. `scripts/ptx.py` compiles this to `kernels.ptx`, which the library
// embeds. Each kernel takes one struct, whose layout a Rust struct of the same name repeats.

#include "backward.cu"
#include "memory.cu"
#include "product.cu"
#include "select.cu"
#include "step.cu"
#include "train.cu"
#include "update.cu"
