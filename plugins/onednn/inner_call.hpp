// The convolution or matrix product within a call of another operator.
#pragma once

#include "opdock/cpp/signature.hpp"

namespace opdock::onednn {

class InnerCall {
 public:
  // The last of `operands` is the result. It borrows `call`, and has its attributes.
  InnerCall(const Signature& call, const char* op, std::vector<Desc> operands)
      : operands_(std::move(operands)) {
    for (const Desc& operand : operands_) descs_.push_back(operand.get());
    raw_ = {sizeof raw_,
            static_cast<int32_t>(descs_.size() - 1),
            1,
            static_cast<int32_t>(call.attributes().size()),
            op,
            descs_.data(),
            &descs_.back(),
            call.attributes().data(),
            &call.machine(),
            call.variant(),
            call.expected_runs()};
  }
  InnerCall(const InnerCall&) = delete;
  InnerCall& operator=(const InnerCall&) = delete;

  Signature call() const { return Signature(&raw_); }

 private:
  std::vector<Desc> operands_;
  std::vector<const od_desc*> descs_;
  od_signature raw_{};
};

}  // namespace opdock::onednn
