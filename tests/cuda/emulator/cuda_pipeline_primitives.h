// Asynchronous copies into shared memory. Here a copy spoils its target at once and completes at
// the last moment allowed, so that both an early read and a late one find NaN.
#pragma once

#include <stddef.h>

void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes);
void __pipeline_commit();
void __pipeline_wait_prior(size_t batches_left);
