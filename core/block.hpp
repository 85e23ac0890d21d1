// A block: a forward callback, named parameters and children. Thread-safe.
#pragma once

#include "core/context.hpp"
#include "core/named_list.hpp"
#include "core/ports.hpp"

struct od_block {};

namespace opdock::core {

using BlockRef = Ref<Block>;

class Block : public od_block, public registry::Counted<Block> {
 public:
  Block(Runtime& runtime, const od_block_def& definition);
  ~Block();

  // Gives an owned value.
  od_value call(Context& context, std::span<const od_value> arguments);

  // `path` may lead through children. The getters throw OD_NOT_FOUND; setting null removes.
  TensorRef parameter(std::string_view path);
  void set_parameter(std::string_view path, TensorRef tensor);
  BlockRef child(std::string_view path);
  void set_child(std::string_view path, BlockRef child);

  Value report() const;
  const std::string& type() const { return type_; }
  // The name under which it holds `child`; empty if it does not.
  std::string name_of_child(const Block& child) const;

 private:
  // The block that the path's last name belongs to; `path` is left with just that name.
  BlockRef owner_of(std::string_view& path);
  BlockRef own_child(std::string_view name) const;
  std::vector<NamedList<BlockRef>::Entry> children() const;
  bool contains(const Block& block, int depth) const;
  void add_parameters(Value& map, const std::string& prefix) const;
  od_value forward(Context& context, std::span<const od_value> arguments);

  RuntimeRef runtime_;
  od_block_def definition_;
  std::string type_;
  Ports inputs_;
  Ports outputs_;
  mutable std::mutex mutex_;
  NamedList<TensorRef> parameters_;
  NamedList<BlockRef> children_;
};

// Of the block that the context is in, from the outermost: "Net.encoder.dense". Empty outside one.
std::string block_path(const Context& context);

}  // namespace opdock::core
