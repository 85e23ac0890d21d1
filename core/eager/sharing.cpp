#include "core/eager/sharing.hpp"

#include "core/eager/host_data.hpp"
#include "core/memory/host_spaces.hpp"

namespace opdock::core {
namespace {

const Device& shared_device(const Context& context) {
  return context.dispatcher().catalog().device(kSharedSpace);
}

os::File duplicate(int file) {
  os::File copy = os::File::duplicate(file);
  if (!copy)
    fail(OD_INVALID_ARGUMENT, "cannot use file descriptor ", file, ": ",
         os::last_error().message());
  return copy;
}

}  // namespace

std::pair<os::File, int64_t> share(const Context& context, const Tensor& tensor) {
  const Device& shared = shared_device(context);
  if (&tensor.device() != &shared) {
    fail(OD_INVALID_ARGUMENT, "the tensor is on ", tensor.device().name, ", but only one on ",
         kSharedSpace, " can be shared");
  }
  const int file = shared_file_of(shared, tensor.storage().buffer());
  if (file < 0) fail(OD_INVALID_ARGUMENT, "the tensor wraps the host's memory, which has no file");
  return {duplicate(file), tensor.offset()};
}

TensorRef map_shared(Context& context, const od_desc* foreign, int file, int64_t offset) {
  const Device& shared = shared_device(context);
  const DescriptorRef desc = adopt(foreign, shared);
  os::File own = duplicate(file);
  const int64_t bytes = own.status().value_or(os::FileStatus()).size;
  if (offset < -desc->span_begin() || offset > bytes - desc->span_end() ||
      offset % size_of(desc->dtype()) != 0) {
    fail(OD_INVALID_ARGUMENT, desc->summary(), " cannot start at byte ", offset, " of a file of ",
         bytes);
  }
  const Allocation allocation = map_shared_file(shared, std::move(own), bytes);
  StorageRef storage = Storage::adopt(context.runtime(), allocation);
  return make_ref<Tensor>(desc, std::move(storage), offset);
}

}  // namespace opdock::core
