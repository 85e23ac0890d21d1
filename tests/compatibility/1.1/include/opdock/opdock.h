/* The Opdock C ABI. Hosts call the od_* functions; plugins call the same ones through od_api.
 * functions.inc lists and documents them. */
#ifndef OPDOCK_OPDOCK_H
#define OPDOCK_OPDOCK_H

#include "opdock/block.h"
#include "opdock/fusion.h"
#include "opdock/kernel.h"
#include "opdock/loader.h"
#include "opdock/operator.h"
#include "opdock/partition.h"
#include "opdock/plugin.h"
#include "opdock/runtime.h"
#include "opdock/space.h"
#include "opdock/stream.h"
#include "opdock/types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct od_api {
  uint32_t struct_size;
  uint32_t abi_version;
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declaration */
#define OD_FUNCTION(result, name, parameters) result(*name) parameters;
#include "opdock/functions.inc"
#undef OD_FUNCTION
};

#define OD_FUNCTION(result, name, parameters) \
  __attribute__((visibility("default"))) result od_##name parameters;
#include "opdock/functions.inc"
#undef OD_FUNCTION

/* The table of the functions above. It is never freed. */
__attribute__((visibility("default"))) const od_api* od_get_api(void);

#ifdef __cplusplus
}
#endif

#endif
