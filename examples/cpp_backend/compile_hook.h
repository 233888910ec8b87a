/* subgraph_ext's compile hook, for a library that has a partitioner (docs/backends.md). Copy this
 * file; there is nothing to link. Later releases only add members at the end of the region. */
#ifndef SUBGRAPH_EXT_COMPILE_HOOK_H_
#define SUBGRAPH_EXT_COMPILE_HOOK_H_

#include <stddef.h>
#include <stdint.h>

typedef struct SubgraphExtInput {
  const char* name;     /* of its variable in the region's graph */
  const void* data;     /* a constant's values, row-major; null for what cannot be consumed */
  const int64_t* shape; /* at the samples */
  int rank;             /* -1 if the shape is unknown */
  int dtype;            /* MXNet's code, or -1 */
  int consumed;         /* set it, and the operator is not given this input */
} SubgraphExtInput;

/* All of it is valid only during the hook's call. */
typedef struct SubgraphExtRegion {
  size_t size;                   /* of this struct, in the release that calls */
  const char* graph;             /* MXNet's JSON */
  const char* const* attributes; /* the options, then the review's: key, value, ..., null */
  SubgraphExtInput* inputs;      /* in the order of the graph's variables */
  size_t input_count;
  void (*write)(const void* bytes, size_t count); /* appends to the artifact */
} SubgraphExtRegion;

/* Where the artifact's bytes start in the operator's last input, which it has if any were written.
 */
#define SUBGRAPH_EXT_ARTIFACT_OFFSET 64

#ifdef __cplusplus
#define SUBGRAPH_EXT_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define SUBGRAPH_EXT_EXPORT __attribute__((visibility("default")))
#endif

/* The hook of the partitioner NAME. It returns null, or why MXNet should keep the region. It must
 * not throw. */
#define SUBGRAPH_EXT_COMPILE(NAME, region) \
  SUBGRAPH_EXT_EXPORT const char* subgraph_ext_compile_##NAME(SubgraphExtRegion* region)

#endif
