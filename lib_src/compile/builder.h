// What a step uses to turn itself into operations.
#pragma once

#include <unordered_map>

#include "compile/groups.h"

namespace sx {

// Defined in steps/.
void emit_copy(Builder& builder, const Tensor& from, const Tensor& to);
Tensor densified(Builder& builder, Place csr, const Dims& dims);

std::unique_ptr<Program> build_program(const BuildRequest& request);

// It knows nothing of lifetimes: they are derived afterwards, from what operations declare.
class Builder {
 public:
  // A weight in plain layout, for use while building.
  struct Constant {
    const void* data = nullptr;
    DType dtype = kFloat32;
    std::shared_ptr<Block> owner;

    template <class T>
    const T* as() const {
      require(holds<T>(dtype), "a weight is ", dtype_name(dtype));
      return static_cast<const T*>(data);
    }
  };

  const BuildRequest& request;

  int threads() const { return request.threads; }
  // The threads that an operation gets if it takes one core this long, and has tasks enough.
  int width(double nanoseconds) const { return width_for(nanoseconds, threads(), threads()); }
  const Dims& dims(int value) const { return shaped_.dims(value); }
  Type type(int value) const { return {shaped_.types.dtypes[value]}; }
  Dims dims_after(const Dims& dims, const FusedOps& ops) const {
    return after_ops(dims, ops, shaped_.types.dims);
  }
  const Dims& dims_before_post() const { return shaped_.types.before_post[step_->value]; }
  bool is_constant(int value) const { return shaped_.is_constant(value); }

  // A value as it is stored, in any layout; as a strided view; as rows; and dense. A conversion is
  // placed before the first step that needs it, and later ones share it.
  Tensor stored(int value);
  Tensor strided(int value);
  Tensor rows(int value, const Order& order);
  Tensor dense(int value, const Order& order);
  Tensor copied(const Tensor& tensor, const Order& order);
  // The `Csr` of an input that was given as one, which the functions above make dense; else absent.
  Place csr(int value);

  // Uninitialised memory, which operations pass on to each other.
  Tensor fresh(const Dims& dims, const Order& order, Type type = {});
  Place buffer(i64 bytes);
  // Where the step should write its first result: in a concatenation or the caller's array if that
  // has rows in this order, else in a new buffer. `type` is that before the post-ops.
  Tensor result(const Order& order, Type type = {});
  Tensor dense_result(const Order& order, Type type = {});
  // The buffer of the concatenation being built, which its inputs may have filled already.
  Tensor joined(const Order& order);

  Constant constant(int value);  // null for an absent value
  // `count` zeroed elements, which `fill` is given. Layers that give the same key, in any program
  // of the model, share one copy.
  template <class T = float, class Fill>
  Place packed(const std::string& key, i64 count, const Fill& fill) {
    return packed_bytes({request.shared, key}, elements({count}) * i64{sizeof(T)},
                        [&](const Block& block) { fill(block.data<T>()); });
  }
  // The same for what depends only on `format`, and on the shapes and contents of `values`. Where
  // those are live weights, even different plans share one copy.
  template <class T = float, class Fill>
  Place packed_from(std::initializer_list<int> values, const std::string& format, i64 count,
                    const Fill& fill) {
    return packed_bytes(key_from(values, format), elements({count}) * i64{sizeof(T)},
                        [&](const Block& block) { fill(block.data<T>()); });
  }
  Place owned(std::shared_ptr<Block> block);
  std::shared_ptr<const Block> block_at(Place place) const {
    return program_->buffers[place.buffer].block;
  }
  const float* frozen_data(int value) const;  // null for any other value; it may be unreadable

  void emit(Operation operation, Operation::Body body);
  // For a body that runs on all of the team's `threads()` at once.
  void emit_primitive(Operation operation, Operation::Body body);
  // The operations emitted between these two run `rounds` times. Buffers that were made before the
  // loop, and those in `kept`, hold their contents from one round to the next.
  void begin_loop(i64 rounds);
  void end_loop(const std::vector<Place>& kept = {});
  // Skips the rest of the loop if `condition`, which has one element, has that truth.
  void leave_loop_if(int condition, bool truth);
  // Fills a dense tensor with zeros, before the first round.
  void clear_before_loop(const Tensor& tensor);
  // Those of the innermost loop; 0 outside any.
  i64 rounds() const;
  // Records, for reports and the tuner, which algorithm the step took for which layer.
  void note_choice(std::string layer, std::string algorithm);
  void account(i64 bytes) { program_->overhead_bytes += bytes; }

 private:
  friend std::unique_ptr<Program> build_program(const BuildRequest&);

  // A value's place within a concatenation, or one of the caller's arrays.
  struct Destination {
    int joined = kAbsent, output = kAbsent;
    i64 axis = 0, begin = 0;
  };

  struct OpenLoop {
    size_t operation;
    int buffers_before;
    bool may_be_left = false;
  };

  struct BlockKey {
    SharedBlocks& blocks;
    std::string text;
  };

  explicit Builder(const ShapedPlan& shaped) : request(shaped.request), shaped_(shaped) {}

  void plan_destinations();
  void build(const Group& group);
  void keep_result(int value, const Tensor& tensor);
  void write_output(size_t index);
  std::unique_ptr<Program> finish();

  Place add_buffer(Buffer buffer);
  std::optional<Tensor> destination_of(int value, const Order& order);
  Tensor joined_buffer(int value, const Order& order);
  std::shared_ptr<Block> evaluate(const Step& step, int value);
  BlockKey key_from(std::initializer_list<int> values, std::string format) const;
  Place packed_bytes(const BlockKey& key, i64 bytes, const std::function<void(const Block&)>& fill);

  const ShapedPlan& shaped_;
  std::unique_ptr<Program> program_ = std::make_unique<Program>();
  const Step* step_ = nullptr;  // of a group, the last
  std::unordered_map<int, Tensor> values_, converted_, joined_;
  std::unordered_map<int, Destination> destinations_;
  std::vector<OpenLoop> loops_;
};

}  // namespace sx
