/* Runs a saved, wholly compiled model, without MXNet or Python.
 *
 *   predict SYMBOL.json PARAMS                              describes it
 *   predict SYMBOL.json PARAMS 1x3x224x224... < in > out    runs it, given each input's shape
 *
 * Inputs are read and outputs are written as raw arrays, one after another. */
#include <stdio.h>
#include <stdlib.h>
#include <subgraph_ext.h>

static void fail(const char* message) {
  fprintf(stderr, "predict: %s\n", message);
  exit(1);
}

static void check(int status) {
  if (status != 0) fail(subgraph_ext_last_error());
}

static void show(const char* role, const subgraph_ext_tensor* tensors, int count) {
  for (int index = 0; index < count; ++index) {
    printf("%s %s: dtype %d, shape", role, tensors[index].name, tensors[index].dtype);
    for (int axis = 0; axis < tensors[index].rank; ++axis) {
      const long long size = tensors[index].shape[axis];
      printf(size == SUBGRAPH_EXT_UNKNOWN ? " ?" : " %lld", size);
    }
    puts(tensors[index].rank == SUBGRAPH_EXT_UNKNOWN ? " unknown" : "");
  }
}

static void parse_shape(char* text, subgraph_ext_tensor* tensor) {
  for (tensor->rank = 0; tensor->rank < SUBGRAPH_EXT_MAX_RANK; ++text) {
    const char* const start = text;
    tensor->shape[tensor->rank++] = strtoll(start, &text, 10);
    if (text > start && *text == '\0') return;
    if (text == start || *text != 'x') break;
  }
  fail("a shape is written like 1x3x224x224");
}

static size_t allocate(subgraph_ext_tensor* tensor) {
  const int64_t bytes = subgraph_ext_bytes(tensor);
  if (bytes < 0) fail(subgraph_ext_last_error());
  if (!(tensor->data = malloc((size_t)bytes + 1))) fail("out of memory");
  return (size_t)bytes;
}

int main(int argc, char** argv) {
  if (argc < 3) fail("usage: predict SYMBOL.json PARAMS [SHAPE...] < inputs > outputs");
  if (subgraph_ext_api_version() < SUBGRAPH_EXT_API_VERSION) fail("the library is too old");
  subgraph_ext_model* model = subgraph_ext_load(argv[1], argv[2], 0);
  if (!model) fail(subgraph_ext_last_error());
  const int input_count = subgraph_ext_input_count(model);
  const int output_count = subgraph_ext_output_count(model);
  subgraph_ext_tensor* inputs = calloc((size_t)(input_count + output_count), sizeof *inputs);
  if (!inputs) fail("out of memory");
  subgraph_ext_tensor* outputs = inputs + input_count;
  check(subgraph_ext_describe(model, inputs, input_count, outputs, output_count));

  if (argc == 3) {
    show("input", inputs, input_count);
    show("output", outputs, output_count);
  } else {
    if (argc != 3 + input_count) fail("give one shape for each input");
    for (int index = 0; index < input_count; ++index) parse_shape(argv[3 + index], &inputs[index]);
    check(subgraph_ext_infer(model, inputs, input_count, outputs, output_count));
    for (int index = 0; index < input_count; ++index) {
      const size_t bytes = allocate(&inputs[index]);
      if (fread(inputs[index].data, 1, bytes, stdin) != bytes) fail("the input is too short");
    }
    if (getchar() != EOF) fail("the input is too long");
    for (int index = 0; index < output_count; ++index) allocate(&outputs[index]);
    check(subgraph_ext_run(model, inputs, input_count, outputs, output_count));
    for (int index = 0; index < output_count; ++index)
      fwrite(outputs[index].data, 1, (size_t)subgraph_ext_bytes(&outputs[index]), stdout);
  }
  if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write the output");

  for (int index = 0; index < input_count + output_count; ++index) free(inputs[index].data);
  free(inputs);
  subgraph_ext_free(model);
  return 0;
}
