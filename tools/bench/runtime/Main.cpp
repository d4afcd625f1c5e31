#include "tools/bench/runtime/Benchmarks.h"

#include <ATen/Parallel.h>

#include <iostream>

int main() {
  try {
    at::set_num_threads(1);
    schedc::bench::overhead();
    schedc::bench::prediction();
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
