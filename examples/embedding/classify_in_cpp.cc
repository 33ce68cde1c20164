// Prints the digit in each image. Usage: classify_in_cpp digits.onnx samples.npz

#include <ebb/model.h>
#include <ebb/numpy.h>
#include <ebb/ops/reduction.h>

#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 3) throw ebb::Error("expected a model and an .npz file of its inputs");
  const ebb::Model model = ebb::load(argv[1]);
  const ebb::NamedTensors outputs = model.run(ebb::load_npz(argv[2]));
  for (const int digit : ebb::argmax(outputs[0].second, 1).to_vector<int>()) std::printf("%d\n", digit);
} catch (const ebb::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
