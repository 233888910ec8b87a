#include "compile/blocks.h"

namespace sx {

SharedBlocks& SharedBlocks::by_content() {
  static SharedBlocks* const kBlocks = new SharedBlocks;  // outlives static objects
  return *kBlocks;
}

std::shared_ptr<Block> SharedBlocks::get(const std::string& key,
                                         const std::function<std::shared_ptr<Block>()>& make) {
  std::unique_lock<std::mutex> lock(mutex_);
  if (std::shared_ptr<Block> found = by_key_[key].lock()) return found;
  lock.unlock();
  const std::shared_ptr<Block> made = make();
  lock.lock();
  if (std::shared_ptr<Block> found = by_key_[key].lock()) return found;  // another was quicker
  by_key_[key] = made;
  if (by_key_.size() >= size_to_sweep_) {
    for (auto at = by_key_.begin(); at != by_key_.end();)
      at = at->second.expired() ? by_key_.erase(at) : std::next(at);
    size_to_sweep_ = 2 * by_key_.size();
  }
  return made;
}

}  // namespace sx
