// Checking a call against its operator's schema and running the shape rule.
#pragma once

#include <forward_list>

#include "registry/call.hpp"

struct od_inference {};

namespace opdock::registry {

// An od_signature, with the arrays that it points to.
class LentSignature {
 public:
  LentSignature(const Operator& op, std::span<const od_value> attributes,
                const od_machine& machine);

  void expect_runs(int64_t runs) { raw_.expected_runs = runs; }
  int64_t expected_runs() const { return raw_.expected_runs; }

  template <class Inputs, class Outputs>
  const od_signature* with(const Inputs& inputs, const Outputs& outputs, int64_t variant = 0) {
    descs_.clear();
    for (const auto& input : inputs) descs_.push_back(input->get());
    for (const auto& output : outputs) descs_.push_back(output->get());
    raw_.input_count = static_cast<int32_t>(inputs.size());
    raw_.output_count = static_cast<int32_t>(outputs.size());
    raw_.inputs = descs_.data();
    raw_.outputs = descs_.data() + inputs.size();
    raw_.variant = variant;
    return &raw_;
  }

 private:
  od_signature raw_;
  Few<const od_desc*> descs_;
};

// What the shape rule said. It borrows from the call, and stays where it was made.
class Inference : public od_inference, public Collector {
 public:
  struct Result {
    DescriptorRef desc;
    int64_t offset;  // of a view, in bytes
  };

  // Throws errors that start with the operator's name.
  Inference(const od_api* api, const Call& call, const Device& cpu, const od_machine& machine);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  // Where the inputs are.
  const Device* device() const { return device_; }
  const Few<Result, 2>& results() const { return results_; }
  bool gives_views() const { return views_ > 0; }
  // Complete and canonical.
  std::span<const od_value> attributes() const { return span_of(attributes_); }
  // The oldest schema that has every attribute that is not at its default.
  uint32_t schema_version() const { return schema_version_; }
  // The dtype that kernels get input `index` in.
  DType input_dtype(size_t index) const {
    return casts_.empty() ? call_.inputs[index]->dtype() : casts_[index];
  }
  bool must_decompose() const { return may_decompose() && decomposes_.value_or(false); }
  bool may_decompose() const {
    return call_.op->decompose != nullptr && decomposes_.value_or(true);
  }

  void add_output(const od_desc* desc);
  void add_view(const od_desc* desc, int64_t offset);
  void cast(int32_t index, od_dtype dtype);
  void set_attribute(const od_value* value);
  // See od_inference_reuse.
  const od_desc* reuse(const char* name, std::span<const int32_t> inputs);
  void set_decomposes(bool always) { decomposes_ = always; }

 private:
  void check_inputs(const Device& cpu);
  void bind_attributes();
  size_t index_of(const char* attribute) const;
  od_value converted(const od_value& value, const od_attribute_def& definition, bool copy);

  const od_api* api_;
  const Call& call_;
  const od_machine& machine_;  // only while the rule runs
  const Device* device_ = nullptr;
  uint32_t schema_version_ = 1;
  size_t views_ = 0;
  std::optional<bool> decomposes_;
  Few<od_value, 6> attributes_;
  Few<Result, 2> results_;
  std::vector<DType> casts_;
  std::forward_list<Few<int64_t, 6>> lists_;
  std::forward_list<std::vector<double>> real_lists_;
  std::forward_list<std::string> strings_;
};

}  // namespace opdock::registry
