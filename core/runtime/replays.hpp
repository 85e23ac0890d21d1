// The recordings that one queue keeps of planned calls; see replay.h.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "opdock/experimental/replay.h"

namespace opdock::core {

class Replays {
 public:
  // A recording fits a call of the same plan whose buffers and offsets are the same.
  struct Key {
    std::shared_ptr<const void> plan;
    std::vector<std::pair<void*, int64_t>> addresses;
    bool operator==(const Key&) const = default;
  };

  // The recording of what `enqueue` does on `queue`. It is made when a key comes a second time,
  // since most keys come either once or for ever. Null until then, and if the device refuses.
  std::shared_ptr<void> find(const od_replay_def& device, void* queue, Key key,
                             const std::function<void()>& enqueue);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Key key;
    bool was_tried = false;
    std::shared_ptr<void> recording{};
  };

  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace opdock::core
