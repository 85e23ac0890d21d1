// A block: a forward callback, named parameters and children. Thread-safe.
#pragma once

#include <functional>
#include <map>

#include "core/blocks/hooks.hpp"
#include "core/blocks/named_list.hpp"
#include "core/blocks/ports.hpp"
#include "core/runtime/own_policy.hpp"
#include "core/runtime/site.hpp"

struct od_block {};

namespace opdock::core {

class Block;
class Hybrid;
struct StreamModel;
using BlockRef = Ref<Block>;

// One call of a block. It borrows its parts.
struct Invocation {
  Context& context;
  std::span<const od_value> arguments;
  Inputs leaves;           // the tensors of `arguments`
  const Outputs* outputs;  // where the result's tensors go, if the host has said
};

class Block final : public od_block, public Scope, public registry::Counted<Block> {
 public:
  Block(Runtime& runtime, const od_block_def& definition);
  // See od_block_copy.
  explicit Block(const Block* original);
  ~Block();

  // Gives an owned value. With `outputs`, its tensors are written there and it may be OD_NONE.
  // It is defined in block_call.hpp.
  inline od_value call(Context& context, std::span<const od_value> arguments,
                       const Outputs* outputs = nullptr);
  // Just the callback.
  od_value forward(Context& context, std::span<const od_value> arguments);
  od_value forward(Context& context, const od_part_def& part, std::span<const od_value> arguments);
  // See od_block_call_part.
  od_value call_part(Context& context, const od_part_def& part,
                     std::span<const od_value> arguments);
  // That, with the result delivered.
  od_value run_eagerly(const Invocation& call);
  void hybridize(bool active);
  void set_inference_mode(bool active);
  // See od_block_configure. An empty source takes its policy away.
  void configure(registry::PolicySource source);
  // Null unless the block has a policy, and the context is not under it yet.
  std::shared_ptr<Dispatcher> own_dispatcher(const Context& context) const;
  Hybrid& hybrid() const { return *hybrid_; }
  int64_t add_hook(const od_hook_def& hook);
  void remove_hook(int64_t id);

  // `path` may lead through children. The getters throw OD_NOT_FOUND; setting null removes.
  TensorRef parameter(std::string_view path);
  void set_parameter(std::string_view path, TensorRef tensor);
  // Lends `change` the block's own reference, so that an update can write in place. Calls that read
  // the block's parameters wait meanwhile, so it must not use the block.
  void update_parameter(std::string_view path, const std::function<void(TensorRef&)>& change);
  // Of one of its own parameters, with a value or deferred. Setting it changes no tensor.
  od_grad_mode mode_of(std::string_view name) const;
  void set_mode(std::string_view name, od_grad_mode mode);
  // See od_block_defer_parameter and od_block_init_parameter.
  void defer_parameter(Port port);
  void init_parameter(Context& context, std::string_view name, Tensor& tensor);
  // The deferred ones come last, and are null.
  std::vector<std::pair<Port, TensorRef>> own_parameters() const;
  // One of those, by its name.
  std::optional<std::pair<Port, TensorRef>> own_parameter_named(std::string_view name) const;
  // As `parameter`, copied once to a `device` that it is not on.
  TensorRef parameter_on(Context& context, std::string_view path, const Device* device);
  BlockRef child(std::string_view path);
  void set_child(std::string_view path, BlockRef child);

  // Changes when a child is set, or a parameter or hook added or removed; not for a descendant's.
  uint64_t structure() const { return structure_.load(std::memory_order_acquire); }
  void change_structure();
  std::vector<NamedList<BlockRef>::Entry> children() const;
  int32_t child_count() const;
  // Whether `block` is this one or a descendant.
  bool contains(const Block& block, int depth = 0) const;
  const Device* parameter_device() const override;

  Runtime& runtime() const { return *runtime_; }
  const Ports& inputs() const { return inputs_; }
  const Ports& outputs() const { return outputs_; }
  Value report();
  const std::string& type() const override { return type_; }
  const std::string& file() const override { return file_; }
  // Before the host has the block.
  void set_file(std::string path) { file_ = std::move(path); }
  // The model that its streams with that recipe share, if any still does. Otherwise `fresh`, which
  // may be null, is theirs from now on.
  std::shared_ptr<const StreamModel> share_stream_model(const std::string& recipe,
                                                        std::shared_ptr<const StreamModel> fresh);
  // So that a stream with other weights can have the plans of its last one.
  void keep_blueprint(std::shared_ptr<const void> blueprint);
  std::string name_of_child(const Scope& child) const override;

  // The block that the path's last name belongs to; `path` is left with just that name.
  BlockRef owner_of(std::string_view& path);
  // Null if it has none of that name, or none with a value.
  TensorRef own_parameter(std::string_view name) const;

 private:
  // The tensor as that parameter is to hold it.
  TensorRef in_mode_of(std::string_view name, TensorRef tensor) const;
  BlockRef own_child(std::string_view name) const;
  void check_parameter(std::string_view path, const Tensor& tensor) const;
  bool is_watched(const Context& context) const {
    return context.trace != nullptr || context.summary != nullptr || context.profiler ||
           hooks_.any();
  }
  // For a call that has no plan ready.
  od_value check_and_run(Context& context, std::span<const od_value> arguments,
                         const Outputs* outputs);
  od_value start(Context& context, std::span<const od_value> arguments, const Outputs* outputs);
  od_value run(const Invocation& call);
  // For a call that is traced, hooked, summarized or profiled.
  od_value run_watched(const Invocation& call);
  od_value run_under(std::shared_ptr<Dispatcher> dispatcher, Context& context,
                     std::span<const od_value> arguments, const Outputs* outputs);

  RuntimeRef runtime_;
  od_block_def definition_;
  // Copies share this, and the last one to go destroys the definition's state.
  struct StateOwner;
  std::shared_ptr<StateOwner> state_owner_;
  std::string type_;
  std::string file_;
  Ports inputs_;
  Ports outputs_;
  mutable std::mutex mutex_;
  NamedList<TensorRef> parameters_;
  std::vector<Port> deferred_;
  std::map<std::string, od_grad_mode, std::less<>> modes_;  // those that were set
  NamedList<BlockRef> children_;
  Hooks hooks_;
  std::map<std::string, std::weak_ptr<const StreamModel>> stream_models_;
  std::shared_ptr<const void> blueprint_;
  std::atomic<uint64_t> structure_{0};
  std::atomic<bool> hybridized_{false};
  std::atomic<bool> only_infers_{false};
  std::shared_ptr<const OwnPolicy> policy_;
  std::atomic<bool> has_policy_{false};
  std::unique_ptr<Hybrid> hybrid_;
};

}  // namespace opdock::core
