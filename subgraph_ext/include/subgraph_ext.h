/* Runs a saved, wholly compiled model, without MXNet or Python. Link with -lsubgraph_ext.
 *
 * A function that returns int gives 0 on success and -1 on failure, unless it says otherwise.
 * Any number of threads may use one model at once. */
#ifndef SUBGRAPH_EXT_H
#define SUBGRAPH_EXT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only add to this file. */
#define SUBGRAPH_EXT_API_VERSION 2
#define SUBGRAPH_EXT_MAX_RANK 16
#define SUBGRAPH_EXT_UNKNOWN (-1)

enum {
  SUBGRAPH_EXT_FLOAT32 = 0,
  SUBGRAPH_EXT_FLOAT64 = 1,
  SUBGRAPH_EXT_FLOAT16 = 2,
  SUBGRAPH_EXT_UINT8 = 3,
  SUBGRAPH_EXT_INT32 = 4,
  SUBGRAPH_EXT_INT8 = 5,
  SUBGRAPH_EXT_INT64 = 6,
  SUBGRAPH_EXT_BOOL = 7,
  SUBGRAPH_EXT_CSR = 64 /* version 2: a float32 input of rank 2, whose data is a subgraph_ext_csr */
};

/* Row r has the entries from row_starts[r] up to row_starts[r + 1], no two in the same column. No
 * output may overlap these arrays. */
typedef struct {
  const float* values;
  const int64_t* columns;
  const int64_t* row_starts;
  int64_t count; /* of values, and of columns */
} subgraph_ext_csr;

typedef struct subgraph_ext_model subgraph_ext_model;

typedef struct {
  const char* name; /* UTF-8, and valid as long as the model; read only of a given weight */
  int32_t dtype;
  int32_t rank;
  int64_t shape[SUBGRAPH_EXT_MAX_RANK];
  void* data; /* the caller's: dense and row-major; an output's is aligned to its dtype */
} subgraph_ext_tensor;

/* The library's version of this interface. It must be at least SUBGRAPH_EXT_API_VERSION. */
int subgraph_ext_api_version(void);

/* Why this thread's last call failed. Valid until its next call. */
const char* subgraph_ext_last_error(void);

/* NULL on failure. `params` may be NULL for a model without weights. With 0 `threads`, a call uses
 * as many as the model was compiled for, which by default is one for each core. */
subgraph_ext_model* subgraph_ext_load(const char* symbol, const char* params, int threads);

/* No call on the model may be running. NULL is ignored. */
void subgraph_ext_free(subgraph_ext_model* model);

/* These two return the count, or -1. */
int subgraph_ext_input_count(const subgraph_ext_model* model);
int subgraph_ext_output_count(const subgraph_ext_model* model);

/* Fills in all but `data`. A size that can vary is SUBGRAPH_EXT_UNKNOWN, and so are a rank and an
 * output's dtype that the files do not tell. */
int subgraph_ext_describe(subgraph_ext_model* model, subgraph_ext_tensor* inputs, int input_count,
                          subgraph_ext_tensor* outputs, int output_count);

/* Fills in all but `data` of the outputs that inputs of these dtypes and shapes give. */
int subgraph_ext_infer(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                       int input_count, subgraph_ext_tensor* outputs, int output_count);

/* The size of a tensor's data, or -1 if it is unknown or too large. */
int64_t subgraph_ext_bytes(const subgraph_ext_tensor* tensor);

/* Outputs must have the inferred dtypes and shapes. They may overlap inputs, not each other. */
int subgraph_ext_run(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                     int input_count, const subgraph_ext_tensor* outputs, int output_count);

/* Version 2 */

/* A file's `size` bytes at `data`, or with NULL `data` the file at the path `name`. */
typedef struct {
  const char* name; /* also what messages call it */
  const void* data;
  size_t size;
} subgraph_ext_file;

/* Start from all zeros, which runs a model as it was compiled. */
typedef struct {
  subgraph_ext_file symbol, params;
  const subgraph_ext_tensor* weights; /* by name, besides or in place of those in `params` */
  int32_t weight_count;
  int32_t threads;    /* up to 1024, or -1 for one on each core */
  int32_t winograd;   /* 1 turns it on, and -1 off */
  const char* layout; /* "auto", "nhwc" or "blocked" */
} subgraph_ext_options;

/* Like subgraph_ext_load, from the two files' bytes. The model keeps a copy of what it needs. */
subgraph_ext_model* subgraph_ext_load_bytes(const void* symbol, size_t symbol_size,
                                            const void* params, size_t params_size, int threads);

/* The general form of both. It leaves packing the weights to subgraph_ext_prepare or a first run.
 */
subgraph_ext_model* subgraph_ext_open(const subgraph_ext_options* options);

/* 1 if this thread's last load or open failed on a model that may be sound, but needs MXNet. */
int subgraph_ext_needs_mxnet(void);

/* Packs the weights for inputs of these dtypes and shapes, or with NULL `inputs` for the samples
 * that the model was compiled with. With `for_fork`, it does so for the thread that forks, which
 * goes on alone in the child: workers then share the packed weights. */
int subgraph_ext_prepare(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                         int input_count, int for_fork);

/* Like subgraph_ext_run, whose samplers draw anew each time. Here they draw from the seed. */
int subgraph_ext_run_seeded(const subgraph_ext_model* model, const subgraph_ext_tensor* inputs,
                            int input_count, const subgraph_ext_tensor* outputs, int output_count,
                            uint64_t seed);

/* Returns the count, or -1. */
int subgraph_ext_weight_count(const subgraph_ext_model* model);

/* Fills in all but `data` of a weight as it was loaded, and copies it to `data` unless NULL. */
int subgraph_ext_weight(const subgraph_ext_model* model, int index, subgraph_ext_tensor* weight);

#ifdef __cplusplus
}
#endif

#endif
