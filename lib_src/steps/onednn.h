// Running oneDNN primitives as operations of a program.
#pragma once

#include "compile/builder.h"
#include "platform/cpu.h"

namespace sx {

struct Argument {
  int id;
  dnnl::memory::desc desc;
  Place place;
};

dnnl::memory::desc describe(const Tensor& tensor);
dnnl::memory::desc describe(const Dims& dims, const Order& order);
// Scratch memory comes from the arena, which also lets several callers share a primitive.
dnnl::primitive_attr primitive_attributes();
i64 floats_in(const dnnl::memory::desc& desc);

void emit_onednn(Builder& builder, const dnnl::primitive_desc_base& description,
                 const dnnl::primitive& primitive, std::vector<Argument> arguments, double flops,
                 const char* label = "onednn");
void emit_reorder(Builder& builder, const Argument& from, const Argument& to);
void emit_reorder(Builder& builder, const Tensor& from, const Tensor& to);

}  // namespace sx
