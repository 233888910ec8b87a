#include "abi/gate.h"

#include <pthread.h>

#include "saved/mapping.h"

namespace sx {
namespace {

constexpr pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = kUnlocked;

void before_fork() {
  pthread_rwlock_wrlock(&fork_gate);
  Mapping::before_fork();
}

void in_parent() {
  Mapping::after_fork(false);
  pthread_rwlock_unlock(&fork_gate);
}

void in_child() {
  Mapping::after_fork(true);
  fork_gate = kUnlocked;
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

std::string lines_of(const std::vector<std::pair<DType, Dims>>& types) {
  std::string lines;
  for (const auto& [dtype, dims] : types) {
    lines += dtype_name(dtype);
    for (i64 size : dims) lines += ' ' + std::to_string(size);
    lines += '\n';
  }
  return lines;
}

ForkGate::ForkGate() { pthread_rwlock_rdlock(&fork_gate); }
ForkGate::~ForkGate() { pthread_rwlock_unlock(&fork_gate); }

}  // namespace sx
