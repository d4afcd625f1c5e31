#include "tools/bench/runtime/Benchmarks.h"

#include <ATen/Parallel.h>

#include <iostream>

int main(int argc, char **argv) {
  try {
    at::set_num_threads(1);
    if (argc > 1) {
      schedc::bench::stepTime({argv + 1, argv + argc});
    } else {
      schedc::bench::overhead();
      schedc::bench::prediction();
    }
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
