#include "opdock/opdock.h"
