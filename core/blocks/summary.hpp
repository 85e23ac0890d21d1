// The printed summary of a block.
#pragma once

#include "core/blocks/block.hpp"

namespace opdock::core {

// What each block gave. While a context has one, its block calls are eager.
class Summary {
 public:
  void add(Block& block, const od_value& result);
  std::string table(Block& root) const;

 private:
  std::unordered_map<const Block*, std::pair<BlockRef, std::string>> results_;
};

// See od_block_summary.
std::string summarize(Context& context, Block& block,
                      std::optional<std::span<const od_value>> arguments);

}  // namespace opdock::core
