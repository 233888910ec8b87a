// The kernel tables of a built library.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "kernels/i8/api.h"

// Calls visit(name, table) for each instruction set. The table is null if this CPU lacks the set.
template <class Visit>
void each_instruction_set(const char* path, Visit visit) {
  void* library = dlopen(path, RTLD_NOW);
  void* entry = library ? dlsym(library, "sx_kernels") : nullptr;
  if (!entry) {
    std::fprintf(stderr, "%s\n", dlerror());
    std::exit(2);
  }
  const auto kernels = reinterpret_cast<const char* (*)(int, const sx::kernels::Table**)>(entry);
  const sx::kernels::Table* table = nullptr;
  for (int index = 0; const char* name = kernels(index, &table); ++index) visit(name, table);
}

// Calls visit(table) for each set of int8 kernels that this CPU can run.
template <class Visit>
void each_integer_set(const char* path, Visit visit) {
  using Table = sx::kernels::IntegerTable;
  void* entry = dlsym(dlopen(path, RTLD_NOW), "sx_integer_kernels");
  const auto kernels = reinterpret_cast<bool (*)(int, const Table**)>(entry);
  const Table* table = nullptr;
  for (int index = 0; kernels(index, &table); ++index) {
    if (table) visit(*table);
  }
}
