// Usage: classify MODEL SMALL. Optimises a classifier with one float input into SMALL, and runs that on two made-up
// samples: one in this thread, and meanwhile the other in the background.

#include <algorithm>
#include <iostream>
#include <strop/strop.hpp>

namespace {

void print_best(const strop::Outputs& outputs) {
  const strop::Span<float> scores = outputs[0].values<float>();
  const float* best = std::max_element(scores.begin(), scores.end());
  if (best != scores.end()) std::cout << "class " << best - scores.begin() << " scores " << *best << '\n';
}

void classify(const std::string& path) {
  // They come first, so that they outlive any run of the session.
  std::vector<float> dark, bright;

  strop::SessionOptions options;
  options.threads = 1;
  const strop::Session session(path, options);
  const strop::Port port = session.inputs().at(0);

  strop::Shape shape;
  size_t count = 1;
  for (const strop::Dimension& dim : port.shape.value()) {
    shape.push_back(dim.size == STROP_UNKNOWN ? 1 : dim.size);
    count *= static_cast<size_t>(shape.back());
  }
  dark.assign(count, 0);
  bright.assign(count, 1);

  std::future<strop::Outputs> later = session.run_async({{port.name, bright, shape}});
  print_best(session.run({{port.name, dark, shape}}));
  print_best(later.get());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: classify MODEL SMALL\n";
    return 2;
  }
  try {
    strop::optimize(argv[1], argv[2]);
    classify(argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
