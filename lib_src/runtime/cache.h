// The process-wide cache of plans, models and programs. MXNet may create an operator's state anew
// on every call, so nothing costly can live there.
#pragma once

#include <atomic>
#include <list>

#include "compile/builder.h"

namespace sx {

// What tells one array's content from another's, for as long as the array is alive.
struct Stamp {
  const void* data = nullptr;
  size_t version = 0;

  bool operator==(const Stamp& other) const {
    return data == other.data && version == other.version;
  }
};

// A plan together with the content of its weights.
struct Model {
  std::string key;
  std::shared_ptr<const Plan> plan;
  SharedBlocks shared;

  // The cache's lock guards the rest.
  struct Entry {
    Dims key;  // threads, then each input's dtype, rank and sizes
    std::unique_ptr<Program> program;
    std::uint64_t used = 0;
    bool running = false;
  };
  std::list<Entry> entries;
  std::uint64_t used = 0;
  Stamp verified;  // the frozen parameter that was last found intact
};

class Cache {
 public:
  static Cache& instance();

  std::shared_ptr<const Plan> plan(std::string_view source, const std::string& hash);
  std::shared_ptr<Model> model(const std::string& key, const std::shared_ptr<const Plan>& plan);
  // Gives up a reference, and frees the model at once if nothing else uses it.
  void drop(std::shared_ptr<Model> model);

  // A program is lent to one caller at a time. `borrow` gives null where none is free.
  Model::Entry* borrow(Model& model, const Dims& key);
  Model::Entry* add(Model& model, const Dims& key, std::unique_ptr<Program> program);
  void give_back(Model::Entry* entry);

  bool was_verified(Model& model, Stamp stamp);
  void set_verified(Model& model, Stamp stamp);

  i64 capacity() const { return capacity_; }
  void set_capacity(i64 bytes);
  void clear();
  std::string report();  // JSON

 private:
  struct Usage {
    i64 total = 0, spare = 0;
  };

  bool in_use(const std::shared_ptr<Model>& model) const;
  Usage usage() const;
  bool evict_oldest();
  void trim();

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Plan>> plans_;
  std::map<std::string, std::shared_ptr<Model>> models_;
  std::atomic<i64> capacity_{i64{512} << 20};
  std::uint64_t clock_ = 0, hits_ = 0, misses_ = 0, evictions_ = 0;
};

}  // namespace sx
