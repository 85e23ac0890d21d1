// For sanitized builds. With a check on each operation, the loops that we force inline grow so
// large that one source would take many minutes to compile.
#pragma once

#include <hwy/base.h>

#undef HWY_INLINE
#define HWY_INLINE inline
#undef HWY_FLATTEN
#define HWY_FLATTEN
