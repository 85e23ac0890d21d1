// Where in the host's blocks a call is made, for errors, profiles and explanations.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// What a context knows of a block that it is in.
class Scope {
 public:
  virtual const std::string& type() const = 0;
  // The file that it was loaded from, if any.
  virtual const std::string& file() const = 0;
  // The name under which it holds `child`; empty if it does not.
  virtual std::string name_of_child(const Scope& child) const = 0;
  // Of its first parameter, depth first; null if it has none.
  virtual const Device* parameter_device() const = 0;

 protected:
  ~Scope() = default;
};

// Of the block that the context is in, from the outermost: "Net.encoder.dense". Empty outside one.
std::string block_path(const Context& context);

// Throws `error` with that path in front, unless an inner block has put its own there.
[[noreturn]] void throw_located(Context& context, const Error& error);

// Where the innermost block call runs.
const Device& call_device(const Context& context);

// Which of the policy's scoped rules hold for a call that is made now.
registry::ScopeId rule_scope(const Context& context);

// What is to be said of partitions where a node is explained.
struct PartitionNotes {
  struct Member {
    std::string op;
    std::string label;
  };
  struct LostClaim {
    std::string backend;
    std::string why;

    bool operator==(const LostClaim&) const = default;
  };

  std::vector<Member> members{};  // if the node is a partition
  std::string reason{};
  std::string device{};
  bool is_from_cache = false;
  std::vector<LostClaim> lost{};
};

// Where in the host's code a node came from.
struct Site {
  std::string block;
  std::string label;
  registry::ScopeId scope = registry::kNoScope;
  std::shared_ptr<const PartitionNotes> notes{};
};

// While it lives, errors and dispatch records name the node's site.
class AtSite {
 public:
  AtSite(Context& context, const Site& site)
      : context_(context),
        label_(context.label, site.label.c_str()),
        path_(context.traced_path, &site.block),
        site_(context.site, &site) {}

  [[noreturn]] void rethrow(const Error& error) const;

 private:
  Context& context_;
  Override<const char*> label_;
  Override<const std::string*> path_;
  Override<const Site*> site_;
};

}  // namespace opdock::core
