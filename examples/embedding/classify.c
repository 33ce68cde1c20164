/* Reads a handwritten digit through the C API: classify examples/digits/digits.onnx */
#include <ebb/c_api.h>
#include <stdio.h>

static const char* const kDrawing[8] = {
    "  ####  ", /**/
    "  # ##  ", /**/
    "     #  ", /**/
    "    ##  ", /**/
    "  ##### ", /**/
    "   ##   ", /**/
    "   #    ", /**/
    "   #    ",
};

static int fail(void) {
  fprintf(stderr, "error: %s\n", ebb_last_error());
  return 1;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: classify digits.onnx\n");
    return 2;
  }
  ebb_model* model;
  if (ebb_load(argv[1], NULL, &model) != EBB_OK) return fail();

  float pixels[64];
  for (int i = 0; i < 64; ++i) pixels[i] = kDrawing[i / 8][i % 8] == '#';
  float probabilities[10];
  const ebb_tensor input = {pixels, sizeof pixels, EBB_FLOAT32, 4, {1, 1, 8, 8}};
  ebb_tensor output = {.data = probabilities, .capacity = sizeof probabilities, .dtype = EBB_FLOAT32};
  const ebb_status status = ebb_run(model, &input, 1, &output, 1, NULL);
  ebb_unload(model);
  if (status != EBB_OK) return fail();

  int best = 0;
  for (int digit = 1; digit < output.shape[1]; ++digit) {
    if (probabilities[digit] > probabilities[best]) best = digit;
  }
  printf("digit %d, with probability %.2f\n", best, probabilities[best]);
  return 0;
}
