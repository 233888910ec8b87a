// What a step uses to turn itself into operations.
#pragma once

#include <map>
#include <mutex>

#include "plan/plan.h"
#include "runtime/program.h"

namespace sx {

// Packed weights and evaluated constants, shared by the programs of one model and freed with the
// last program that uses them. Builds hold `mutex`.
struct SharedBlocks {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<Block>> by_key;
};

struct BuildRequest {
  const Plan& plan;
  const Call& call;
  SharedBlocks& shared;
  int threads;
  std::string algorithm;  // for every layer that can use it; empty unless tuning
};

struct Shapes {
  const std::vector<Dims>& by_value;
  const Step& step;

  const Dims& operator[](size_t input) const { return by_value[step.input(input)]; }
};

class Builder;

struct StepKind {
  // Checks the step against its inputs' shapes, and gives its result's shape before post-ops.
  Dims (*shape)(const Step&, const Shapes&);
  // Called only for a result that has elements. It applies the post-ops too.
  Tensor (*build)(const Step&, Builder&);
};

// Defined in steps/, which the runtime otherwise knows nothing of.
const StepKind& step_kind(const std::string& name);
void emit_copy(Builder& builder, const Tensor& from, const Tensor& to);

Dims operand_dims(const Link& link, const Dims& operand, i64 rank);
Dims after_links(Dims dims, const Links& links, const std::vector<Dims>& by_value);
std::vector<Dims> infer_shapes(const Plan& plan, const Call& call,
                               std::vector<Dims>* before_post = nullptr);
std::unique_ptr<Program> build_program(const BuildRequest& request);

// Before AVX2, oneDNN's generated code has wider vectors than our baseline kernels.
bool prefers_own_kernels(const Plan& plan);

// A buffer lives from the step that makes it to the last step that reads a value in it.
class Builder {
 public:
  // A weight in plain layout, for use while building.
  struct Constant {
    const float* data = nullptr;
    std::shared_ptr<Block> owner;
  };

  const BuildRequest& request;

  int threads() const { return request.threads; }
  const Dims& dims(int value) const { return shapes_.final[value]; }
  Dims dims_after(const Dims& dims, const Links& links) const {
    return after_links(dims, links, shapes_.final);
  }
  const Dims& dims_before_post() const { return shapes_.before_post[step_->value]; }
  bool is_constant(int value) const { return value == kAbsent || request.plan.constant[value]; }

  // A value as it is stored, in any layout; as a strided view; as rows; and dense.
  Tensor stored(int value);
  Tensor strided(int value);
  Tensor rows(int value, const Order& order);
  Tensor dense(int value, const Order& order);
  Tensor copied(const Tensor& tensor, const Order& order);

  Tensor fresh(const Dims& dims, const Order& order);
  Place scratch(i64 floats);
  // Where the step should write its result: in a concatenation or the caller's array if that has
  // rows in this order; else over `reusable` if nothing reads it later; else in a new buffer.
  Tensor result(const Order& order, const Tensor* reusable = nullptr);
  Tensor dense_result(const Order& order);
  bool can_overwrite(const Tensor& tensor) const;
  // The buffer of the concatenation being built, which its inputs may have filled already.
  Tensor joined(const Order& order);

  // The step that alone reads a value, once, as its first input; else null.
  const Step* only_reader(int value) const;
  // Leaves the step's result unmade, for `later` to compute on the way to its own.
  Tensor defer(const Step& later);

  Constant constant(int value);  // null for an absent value
  // Layers that give the same key, in any program of the model, share one copy.
  Place packed(const std::string& key, i64 floats, const std::function<void(float*)>& fill);
  Place owned(std::shared_ptr<Block> block);

  void emit(std::string kernel, double flops, std::function<void(const Frame&, const Team&)> run);
  void emit_primitive(std::string kernel, double flops, std::function<void(const Frame&)> run);
  // Records, for the tuner, which algorithm the step took for which layer.
  void note_choice(std::string layer, std::string algorithm) {
    program_->choices.push_back({now_, layer, algorithm});
  }
  void account(i64 bytes) { program_->overhead_bytes += bytes; }

 private:
  friend std::unique_ptr<Program> build_program(const BuildRequest&);

  struct AllShapes {
    std::vector<Dims> final, before_post;
  };
  // A value's place within a concatenation, or one of the caller's arrays.
  struct Home {
    int joined = kAbsent, output = kAbsent;
    i64 axis = 0, begin = 0;
  };

  Builder(const BuildRequest& request, const AllShapes& shapes);

  void plan_lifetimes();
  void plan_homes();
  void build_step(const Step& step);
  void write_output(size_t index);
  std::unique_ptr<Program> finish();

  Place add_buffer(Buffer buffer);
  void keep_alive(const Tensor& tensor, int value);
  std::optional<Tensor> home_of(int value, const Order& order);
  Tensor joined_buffer(int value, const Order& order);
  std::shared_ptr<Block> evaluate(const Step& step);
  std::shared_ptr<Block> shared_block(const std::string& key,
                                      const std::function<std::shared_ptr<Block>()>& make);

  const AllShapes& shapes_;
  std::unique_ptr<Program> program_ = std::make_unique<Program>();
  const Step* step_ = nullptr;
  int now_ = 0;
  std::map<int, Tensor> values_, converted_, joined_;
  std::map<int, int> last_use_;
  std::map<int, const Step*> only_reader_;
  std::map<int, Home> homes_;
};

}  // namespace sx
