// Open MPI, opened at run time and for good.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include "opdock/cpp/dtype.hpp"

namespace opdock::mpi {

class Library {
  // Every version from 3 to 5 has this name. Its components need its symbols to be global.
  void* handle_ = open("libmpi.so.40");

  static void* open(const char* name) {
    void* handle = dlopen(name, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
    if (handle == nullptr) fail(OD_NOT_FOUND, "Open MPI is missing: ", std::string_view(dlerror()));
    return handle;
  }

  template <class Pointer>
  Pointer find(const std::string& name) const {
    void* found = dlsym(handle_, name.c_str());
    if (found == nullptr) fail(OD_NOT_FOUND, "Open MPI lacks ", name);
    return reinterpret_cast<Pointer>(found);
  }

 public:
// A member with the name and type that the header declares.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is part of a declaration
#define OD_IMPORT(function) decltype(&::function) function = find<decltype(&::function)>(#function)
  OD_IMPORT(MPI_Allgather);
  OD_IMPORT(MPI_Allreduce);
  OD_IMPORT(MPI_Bcast);
  OD_IMPORT(MPI_Comm_create_keyval);
  OD_IMPORT(MPI_Comm_dup);
  OD_IMPORT(MPI_Comm_set_attr);
  OD_IMPORT(MPI_Comm_set_errhandler);
  OD_IMPORT(MPI_Error_string);
  OD_IMPORT(MPI_Finalize);
  OD_IMPORT(MPI_Finalized);
  OD_IMPORT(MPI_Init_thread);
  OD_IMPORT(MPI_Initialized);
  OD_IMPORT(MPI_Is_thread_main);
  OD_IMPORT(MPI_Op_create);
  OD_IMPORT(MPI_Query_thread);
#undef OD_IMPORT

  // The header's constants are the addresses of these objects.
  MPI_Comm world = find<MPI_Comm>("ompi_mpi_comm_world");
  MPI_Comm self = find<MPI_Comm>("ompi_mpi_comm_self");
  MPI_Errhandler errors_return = find<MPI_Errhandler>("ompi_mpi_errors_return");
  MPI_Datatype byte = find<MPI_Datatype>("ompi_mpi_byte");

  // "sum", "max" or "min".
  MPI_Op op(std::string_view name) const { return find<MPI_Op>(text("ompi_mpi_op_", name)); }
  MPI_Datatype type(DType dtype) const {
    if (is_integer(dtype)) return find<MPI_Datatype>(text("ompi_mpi_", name_of(dtype), "_t"));
    return find<MPI_Datatype>(dtype == DType::kFloat32 ? "ompi_mpi_float" : "ompi_mpi_double");
  }

  void check(int status) const {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> message{};
    int length = 0;
    MPI_Error_string(status, message.data(), &length);
    fail(OD_FAILED, std::string_view(message.data(), length));
  }
};

}  // namespace opdock::mpi
