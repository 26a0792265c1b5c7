#pragma once

#include "broker.h"

#define check(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno), abort()))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
