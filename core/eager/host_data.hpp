// Getting data into tensors and out of them, and from one device to another. These are the
// od_tensor_* functions of the same names.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

TensorRef create(Context& context, od_dtype dtype, Ints shape, const void* data);
TensorRef scalar(Context& context, const od_value& number, const Tensor* like);
TensorRef wrap(Context& context, const od_operand& memory, void (*release)(void*), void* state);
void read(Context& context, Tensor& tensor, std::span<std::byte> target);
TensorRef to(Context& context, Tensor& tensor, const Device* device, const char* layout);

// Throws if it is not one of the context's runtime.
const Device& own_device(const Context& context, const od_device* device);

// Checked, and plain if it came without a layout.
DescriptorRef adopt(const od_desc* foreign, const Device& device);
DescriptorRef plain_descriptor(od_dtype dtype, Ints shape, const Device& device);

// A tensor with the bytes that `fill` writes. `desc` is plain, and on the CPU.
TensorRef create(Context& context, const DescriptorRef& desc,
                 const std::function<void(std::span<std::byte>)>& fill);

}  // namespace opdock::core
