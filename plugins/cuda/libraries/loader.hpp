// Loading one of NVIDIA's libraries, for good.
#pragma once

#include <dlfcn.h>

#include "cuda/nest.hpp"

namespace opdock::cuda {

class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name)
      : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    if (handle_ == nullptr) decline("its library is missing: ", std::string_view(dlerror()));
  }

  template <class Function>
  Function* find(const char* name) const {
    void* found = dlsym(handle_, name);
    if (found == nullptr) decline("its library lacks ", name);
    return reinterpret_cast<Function*>(found);
  }

 private:
  void* handle_;
};

// A member with the name and type that the header declares, found in `library`.
#define OD_IMPORT(function) \
  decltype(&::function) const function = library.find<decltype(::function)>(#function)

}  // namespace opdock::cuda
